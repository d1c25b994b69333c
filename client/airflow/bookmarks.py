"""What one process of a task leaves to the next, in Airflow's task state store."""

import logging
from contextlib import suppress
from typing import Self

from airflow.sdk import Context
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from pydantic import BaseModel

from habitus.client.calls import Progress, abandonment_of
from habitus.schemas.ids import derive
from habitus.schemas.plain import Json

log = logging.getLogger("habitus.client")
KEY = "habitus"


class Bookmark(BaseModel):
    step_key: str  # a task that is cleared gets another
    try_number: int  # the try that it is for
    attempt: int = 1  # counts habitus's retries too
    excused: int = 0
    may_have_written: bool = False
    progress: Progress | None = None  # the start that habitus has open
    has_begun: bool = False  # on that start
    is_suspended: bool = False  # by the task itself, which is to go on with that start
    is_past_its_questions: bool = False
    judged: tuple[list[str], str] | None = None  # the inputs that habitus saw, and their digest
    needs_habitus: bool = False  # a guard or an enforced rule has held it
    waiting_since: float | None = None
    moment: float | None = None  # at which it may begin
    missed_a_moment: bool = False

    @classmethod
    def read(cls, stored: object) -> Self | None:
        with suppress(ValueError):
            return cls.model_validate(stored)
        return None

    @property
    def abandonment(self) -> Json | None:
        """Its id is the start's own, so whoever sends it second changes nothing."""
        if self.progress is None or (start := self.progress.event) is None:
            return None
        return abandonment_of(start) | {"id": derive("abandon", start["id"])}


class Bookmarks:
    """Of one task instance."""

    def __init__(self, ti: RuntimeTaskInstance, context: Context, uow_id: str) -> None:
        self._ti, self._store = ti, context["task_state_store"]
        server = ti._ti_context_from_server
        self.is_resumed = bool(server and server.next_method)  # after a deferral
        # Clearing a task raises its `max_tries`, and so gives it `retries` again.
        self._step_key = derive(uow_id, ti.task_id, str(ti.map_index), str(ti.max_tries))
        self.earlier_tries = max(ti.try_number - 1 - ti.max_tries + (ti.task.retries or 0), 0)
        was_here = self.is_resumed or ti.try_number > 1 or context.get("task_reschedule_count")
        self.found = Bookmark.read(self._store.get(KEY)) if was_here else None
        self._is_stored = self.found is not None

    def current(self) -> Bookmark:
        """It is `found` itself, unless a try has died since or the task was cleared."""
        found, number = self.found, self._ti.try_number
        attempt, excused = self.earlier_tries + 1, 0
        if found is not None and found.step_key == self._step_key:
            has_died = found.has_begun and not found.is_suspended
            if found.try_number == number and not has_died:
                return found
            attempt, excused = found.attempt + max(number - found.try_number, 1), found.excused
        return Bookmark(
            step_key=self._step_key,
            try_number=number,
            attempt=attempt,
            excused=excused,
            may_have_written=attempt > 1,
        )

    def put(self, bookmark: Bookmark) -> None:
        self._store.set(KEY, bookmark.model_dump(mode="json", exclude_defaults=True))
        self._is_stored = True

    def try_to_put(self, bookmark: Bookmark | None) -> bool:
        """For where the task's own outcome must stand. None removes it."""
        try:
            if bookmark is not None:
                self.put(bookmark)
            elif self._is_stored:
                self._store.delete(KEY)
        except Exception as error:
            log.warning("Airflow did not note where %s stands: %r", self._ti.task_id, error)
            return False
        return True
