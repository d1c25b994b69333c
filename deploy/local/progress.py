"""Progress, on standard error."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

_REPORT_SECONDS = 4


def say(message: str) -> None:
    # One write, so that the lines of servers starting side by side do not interleave.
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()


class Download:
    """Follows another program's download by the size of the directory that it fills."""

    def __init__(self, title: str, directory: Path) -> None:
        self._title = title
        self._directory = directory
        self._bytes = 0
        self._began = self._reported = time.monotonic()
        say(f"fetching {title} (first use only)")

    def report(self) -> None:
        if time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._bytes = max(self._bytes, _size(self._directory))
            say(f"fetching {self._title}: {self._bytes / 1e6:.0f} MB so far")
            self._reported = time.monotonic()

    def finish(self) -> None:
        say(f"fetched {self._title} ({time.monotonic() - self._began:.0f} s)")


def _size(directory: Path) -> int:
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_size
    return total
