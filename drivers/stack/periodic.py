"""What a worker does by the wall clock, for the lanes that it owns."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from habitus.drivers.stack.alarms import Alarms
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.drivers.stack.runner import Runner
from habitus.engine.outbox import Send, render
from habitus.engine.ticks import tick_message
from habitus.engine.topics import Topics
from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import Unavailable
from habitus.schemas.times import HOUR
from habitus.storage.postgres.journal import Journal

log = structlog.get_logger()


async def every(seconds: float, task: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await task()
        except Unavailable as error:
            log.warning("put off a task", cause=str(error))


async def tick(runner: Runner, outbox: Outbox, topics: Topics) -> None:
    """It goes through Kafka, so a replay meets it too."""
    message = tick_message(wall_clock())
    lanes = [lane for lane in runner.progress if lane.side == "user"]
    ticks = [Send(topics.inbox["user"], "", message, lane.partition) for lane in lanes]
    await outbox.produce(render([*ticks], {}, topics)[0])


async def ring(alarms: Alarms, outbox: Outbox, topics: Topics) -> None:
    """Wait for the next alarm, and send its lane a tick."""
    lanes, now = await alarms.until_due()
    message = tick_message(now, "alarm")
    ticks = [Send(topics.inbox["role"], "", message, lane.partition) for lane in lanes]
    await outbox.produce(render([*ticks], {}, topics)[0])


async def forget_old_records(runner: Runner, journal: Journal, retention_ms: int) -> None:
    """Age is counted from the last record read, not from now, so that a backlog loses nothing."""
    for progress in list(runner.progress.values()):
        await journal.forget(
            progress.lane, progress.through - retention_ms - min(HOUR, retention_ms)
        )
