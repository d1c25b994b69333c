"""Progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from habitus.cli.printing import say

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 5


def tracked(events: Iterable[T], doing: str, total: int | None = None) -> Iterator[T]:
    if sys.stderr.isatty():
        return _with_bar(events, doing, total)
    return _with_lines(events, doing, total)


def _with_bar(events: Iterable[T], doing: str, total: int | None) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = doing, BarColumn(), "{task.completed:,} events", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        yield from progress.track(events, total)


def _with_lines(events: Iterable[T], doing: str, total: int | None) -> Iterator[T]:
    said = time.monotonic()
    for done, event in enumerate(events):
        if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            say(f"{doing}: {done:,}{f' of {total:,}' if total else ''} events")
            said = time.monotonic()
        yield event
