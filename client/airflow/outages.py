"""A client for one task. A habitus that hangs costs it one deadline, and the next tasks less.

A breaker does not outlast a task's process, so a file tells the machine's other tasks.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from habitus.client.airflow import options
from habitus.client.link import LATE

_WARY_SECONDS = 60
_SHARE_IF_WARY, _SHARE_TO_CLOSE = 0.25, 0.05  # of the deadline


class TaskClient:
    def __init__(self) -> None:
        self.habitus = options.new_client()
        self._settings = self.habitus.connection.settings
        self._deadline, self._is_wary = self._settings.deadline_seconds, False
        self._note = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "habitus-away"
        with suppress(OSError):
            self._is_wary = 0 <= time.time() - self._note.stat().st_mtime < _WARY_SECONDS
        if self._is_wary:
            self._settings.deadline_seconds *= _SHARE_IF_WARY

    def take_stock(self) -> None:
        """After a request. Only the first miss of a whole deadline begins a wary minute."""
        breaker = self.habitus.connection.link.breaker
        with suppress(OSError):
            if not breaker.is_away:
                self._settings.deadline_seconds, self._is_wary = self._deadline, False
                self._note.unlink(missing_ok=True)
            elif breaker.cause == LATE and not self._is_wary:
                self._settings.deadline_seconds = self._deadline * _SHARE_IF_WARY
                self._is_wary = True
                self._note.touch()

    def close(self) -> None:
        """It sends all the events, and so comes before Airflow hears how the task ended."""
        self.take_stock()
        if self.habitus.health().away:
            self._settings.deadline_seconds = self._deadline * _SHARE_TO_CLOSE
        self.habitus.close()
