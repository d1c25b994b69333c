"""Publishing a stream of events a window at a time, with or without waiting for them."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from queue import Empty, Queue

from habitus.cli.printing import say
from habitus.engine.publishing import Outgoing, Publisher
from habitus.engine.receipts import Chain, Outcome
from habitus.engine.topics import DEFAULT_TIME
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Tick
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.times import parse_time
from habitus.service.access import audit
from habitus.service.session import Session

_WINDOW, _WINDOW_BYTES = 2000, 8 * 1024 * 1024
_QUIET_SECONDS, _AUDIT_SECONDS = 10, 2


async def note_publishing(session: Session, tenant: str, action: str, source: str) -> None:
    """Publishing needs Kafka alone, so it goes ahead even if the audit trail cannot be reached."""
    if session.settings.postgres_url is None and session.settings.database is None:
        return
    try:
        async with asyncio.timeout(_AUDIT_SECONDS):
            entries = [audit.Entry(tenant, action, source)]
            await audit.record(session.backend.store.database, session.who, entries, "started")
    except (HabitusError, TimeoutError) as error:
        say(f"This is not in the audit trail: {str(error) or 'Postgres: no answer'}")


async def publish_all(publisher: Publisher, raws: Iterable[bytes]) -> int:
    """Returns how many the log has."""
    count = 0
    async for window in _windows(raws):
        await publisher.send(window)
        count += len(window)
    return count


async def publish_and_wait(
    publisher: Publisher,
    raws: Iterable[bytes],
    on_outcome: Callable[[Outcome], None],
    *,
    lockstep: bool = False,
    timeout: float | None = None,
) -> None:
    """Calls `on_outcome` for each event, in order. It gives up after `timeout` s of no progress.

    Publishing does not wait for the workers, except in `lockstep` and around a tick, which has no
    user and so no place in any user's order.
    """
    chains: asyncio.Queue[Chain] = asyncio.Queue()

    async def collect() -> None:
        while True:
            on_outcome(await _ended(await chains.get(), timeout))
            chains.task_done()

    async def drain() -> None:
        joined = asyncio.ensure_future(chains.join())
        await asyncio.wait([joined, collector], return_when=asyncio.FIRST_COMPLETED)
        joined.cancel()
        if collector.done():
            collector.result()

    async with AsyncExitStack() as stack:
        collector = asyncio.create_task(collect())
        stack.callback(collector.cancel)
        async for window in _windows(raws):
            for run, alone in _runs(window, lockstep):
                if alone or collector.done():
                    await drain()
                for chain in await publisher.follow(run):
                    chains.put_nowait(chain)
                if alone:
                    await drain()
        await drain()


def _runs(window: list[Outgoing], lockstep: bool) -> list[tuple[list[Outgoing], bool]]:
    runs: list[tuple[list[Outgoing], bool]] = []
    for event in window:
        alone = lockstep or event.type == Tick.TYPE
        if alone or not runs or runs[-1][1]:
            runs.append(([], alone))
        runs[-1][0].append(event)
    return runs


async def _ended(chain: Chain, timeout: float | None) -> Outcome:
    since = time.monotonic()
    if (timeout is None or timeout > _QUIET_SECONDS) and await chain.stalls(_QUIET_SECONDS, since):
        say("Waiting for a worker. If none is running, `habitus up` starts one.")
    if timeout is not None and await chain.stalls(timeout, since):
        raise Unavailable(f"no worker answered in {timeout:g} s; Kafka keeps what was sent")
    return await chain.ended


async def _windows(raws: Iterable[bytes]) -> AsyncIterator[list[Outgoing]]:
    """Read in a thread, so that an event from a pipe is sent without waiting for the next."""
    queue: Queue[Outgoing | BaseException | None] = Queue(2 * _WINDOW)
    threading.Thread(target=_read, args=(raws, queue), daemon=True).start()
    window: list[Outgoing] = []
    size = 0
    while True:
        try:
            item = queue.get_nowait()
        except Empty:
            item = None
            if not window:
                await asyncio.sleep(0.002)
                continue
        else:
            if not isinstance(item, Outgoing):
                break
            window.append(item)
            size += len(item.raw)
        if item is None or len(window) == _WINDOW or size > _WINDOW_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window
    if item is not None:
        raise item


def _read(raws: Iterable[bytes], queue: "Queue[Outgoing | BaseException | None]") -> None:
    previous: int | None = None
    try:
        for raw in raws:
            known = peek(raw)
            event = Outgoing.of(raw, known)
            if "time" in known:
                with suppress(ValueError):
                    previous = parse_time(known["time"])
            elif previous is not None:  # in a file, an event with no time has the one before's
                event.headers[DEFAULT_TIME] = b"%d" % previous
            queue.put(event)
        queue.put(None)
    except BaseException as error:
        queue.put(error)
