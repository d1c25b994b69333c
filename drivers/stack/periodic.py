"""What a worker does by the wall clock, for the lanes that it owns."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import msgspec
import structlog

from habitus.drivers.stack.outbox_relay import Outbox
from habitus.engine.outbox import Send, render
from habitus.engine.runner import Runner
from habitus.engine.topics import Topics
from habitus.memory.kernel.messages import EVERY_TENANT, Envelope, Sweep
from habitus.memory.kernel.tables import encode
from habitus.schemas.errors import Unavailable
from habitus.schemas.times import HOUR, format_time
from habitus.storage.postgres.journal import Journal

log = structlog.get_logger()


async def every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Unavailable as error:
            log.warning("put off a chore", cause=str(error))


async def tick(runner: Runner, outbox: Outbox, topics: Topics) -> None:
    """One tick serves all of a lane's tenants. It goes through Kafka, so a replay meets it too."""
    now = time.time_ns() // 1_000_000
    name = f"tick-{format_time(now)}"
    mail = Envelope(
        id=name,
        scope=name,
        to="every_lane",
        tenant=EVERY_TENANT,
        owner="",
        root=name,
        time=now,
        stamp=now,
        kind=Sweep.__name__,
        body=msgspec.Raw(encode(Sweep())),
    )
    lanes = [lane for lane in runner.progress if lane.side == "user"]
    ticks = [Send(topics.inbox["user"], "", encode(mail), lane.partition) for lane in lanes]
    await outbox.produce(render([*ticks], {}, topics)[0])


async def forget_old_records(runner: Runner, journal: Journal, retention_ms: int) -> None:
    """Age is counted from the last record read, not from now, so that a backlog loses nothing."""
    for progress in list(runner.progress.values()):
        await journal.forget(
            progress.lane, progress.through - retention_ms - min(HOUR, retention_ms)
        )
