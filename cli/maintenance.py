"""What `replay`, `backup`, `restore` and `repartition` share."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from habitus.cli.printing import say
from habitus.schemas.errors import HabitusError

if TYPE_CHECKING:
    from habitus.drivers.replay.context import Report
    from habitus.storage.postgres.backup.file import Backup

_SECONDS_BETWEEN_LINES = 5
_SQLITE = b"SQLite format 3"


@contextmanager
def progress() -> "Iterator[Report]":
    """On standard error: one line kept up to date on a terminal, and a new one now and then."""
    terminal, said, last = sys.stderr.isatty(), 0.0, ""

    def report(doing: str, done: int, total: int) -> None:
        nonlocal said, last
        if doing == last and time.monotonic() - said < (
            0.2 if terminal else _SECONDS_BETWEEN_LINES
        ):
            return
        said, last = time.monotonic(), doing
        line = f"{doing}: {done:,} of {total:,} records" if total else f"{doing}: {done:,}"
        if terminal:
            print(f"\x1b[K{line}", end="\r", file=sys.stderr, flush=True)
        else:
            say(line)

    try:
        yield report
    finally:
        if terminal and last:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def stack_backup(path: Path) -> "Backup":
    from habitus.storage.postgres.backup.file import Backup

    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_SQLITE)) == _SQLITE:
                raise HabitusError(
                    f"{path} is an SQLite file, and goes with --database; `habitus move` takes "
                    "one to the full stack"
                )
    return Backup(path)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_reasons(heading: str, reasons: list[str]) -> None:
    if reasons:
        print(heading)
        for reason in reasons[:10]:
            print(f"  - {reason}")
        if len(reasons) > 10:
            print(f"  - and {len(reasons) - 10} more: see --json")
