"""Giving up the starts of tasks that were killed, cleared or marked by hand.

No listener hears of them all: with no try left, a task's supervisor fails it in silence.
"""

import logging
import threading

from habitus.client.airflow import database
from habitus.client.client import Habitus

log = logging.getLogger("habitus.client")
_EVERY_SECONDS = 5


class Orphans:
    """A thread of the scheduler's."""

    def __init__(self, habitus: Habitus) -> None:
        self._habitus, self._stopping = habitus, threading.Event()
        self._sent: set[str] = set()
        threading.Thread(target=self._watch, name="habitus-orphans", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        while not self._stopping.wait(_EVERY_SECONDS):
            try:
                self._sweep()
            except Exception as error:
                log.warning("dead tasks were not looked for: %r", error)

    def _sweep(self) -> None:
        events = filter(None, (bookmark.abandonment for bookmark in database.left_behind()))
        due = {event["id"]: event for event in events}
        for event_id in due.keys() - self._sent:
            self._habitus.publish(due[event_id])
        self._sent = set(due)
