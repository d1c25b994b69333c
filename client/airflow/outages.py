"""A client for one task. A habitus that hangs costs it one deadline, and the next tasks less.

A breaker does not outlast a task's process, so a file tells the machine's other tasks.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from habitus.client.airflow import options
from habitus.client.client import Habitus
from habitus.client.link import LATE

_WARY_SECONDS = 60
_SHARE_IF_WARY, _SHARE_TO_CLOSE = 0.25, 0.05  # of the deadline


@contextmanager
def client_for_a_task() -> Iterator[Habitus]:
    """All its events are sent on leaving, so before Airflow hears how the task ended."""
    habitus, note = options.new_client(), _note()
    settings = habitus.connection.settings
    deadline, is_wary = settings.deadline_seconds, False
    with suppress(OSError):
        is_wary = 0 <= time.time() - note.stat().st_mtime < _WARY_SECONDS
    if is_wary:
        settings.deadline_seconds *= _SHARE_IF_WARY
    try:
        yield habitus
    finally:
        breaker = habitus.connection.link.breaker
        with suppress(OSError):
            if not breaker.is_away:
                note.unlink(missing_ok=True)
            elif breaker.cause == LATE and not is_wary:  # so the whole deadline is tried again
                note.touch()
        settings.deadline_seconds = deadline * (_SHARE_TO_CLOSE if breaker.is_away else 1)
        habitus.close()


def _note() -> Path:
    return Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "habitus-away"
