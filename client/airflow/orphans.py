"""Giving up the starts of tasks that were killed, cleared or marked by hand.

No listener hears of them all: with no try left, a task's supervisor fails it in silence.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from habitus.client.client import Habitus

if TYPE_CHECKING:
    from airflow.jobs.job import Job

log = logging.getLogger("habitus.client")
_EVERY_SECONDS = 5


def watch(job: "Job", client: Callable[[], Habitus]) -> None:
    """If the job turns out to be a scheduler: it has no type yet when it is announced."""
    threading.Thread(target=_watch, args=(job, client), name="habitus-orphans", daemon=True).start()


def _watch(job: "Job", client: Callable[[], Habitus]) -> None:
    sent: set[str] = set()
    while True:
        time.sleep(_EVERY_SECONDS)
        try:
            if (kind := vars(job).get("job_type")) == "SchedulerJob":
                sent = _sweep(client(), sent)
            elif kind is not None:
                return
        except Exception as error:
            log.warning("dead tasks were not looked for: %r", error)


def _sweep(habitus: Habitus, sent: set[str]) -> set[str]:
    from habitus.client.airflow.database import left_behind

    events = filter(None, (bookmark.abandonment for bookmark in left_behind()))
    due = {event["id"]: event for event in events}
    for event_id in due.keys() - sent:
        habitus.publish(due[event_id])
    return set(due)
