"""Progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from habitus.cli.printing import say

T = TypeVar("T")
Advance = Callable[[], None]
_SECONDS_BETWEEN_LINES = 5


def counting(doing: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Gives a function to call once for each event that is done."""
    return _bar(doing, total) if sys.stderr.isatty() else nullcontext(_lines(doing, total))


def tracked(events: Iterable[T], doing: str, total: int | None = None) -> Iterator[T]:
    with counting(doing, total) as advance:
        for event in events:
            yield event
            advance()


@contextmanager
def _bar(doing: str, total: int | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = doing, BarColumn(), "{task.completed:,} events", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(doing, total=total)
        yield lambda: progress.advance(task)


def _lines(doing: str, total: int | None) -> Advance:
    said, done = time.monotonic(), 0

    def advance() -> None:
        nonlocal said, done
        done += 1
        if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            say(f"{doing}: {done:,}{f' of {total:,}' if total else ''} events")
            said = time.monotonic()

    return advance
