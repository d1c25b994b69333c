"""What one attempt of an activity leaves to the next, which may come to another worker.

It is kept in this worker, and in the details of the attempt's failure. Only a `Bookmark` outlasts
a worker's death.
"""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel
from temporalio import activity
from temporalio.exceptions import ApplicationError

from habitus.client.calls import Progress
from habitus.client.questions import Answer
from habitus.client.temporal.server import Server, is_on_server

_MOST_ACTIVITIES = 10_000
_MARK = "habitus "
_LEEWAY_SECONDS = 5


class Handover(BaseModel):
    attempt: int  # the one that it is for, as Temporal counts
    number: int  # the same, without those that were handed back
    may_have_written: bool
    waiting_since: float | None = None  # by the server's clock
    progress: Progress | None = None  # where the step goes on, in place of starting again
    moment: float | None = None  # that is reserved for it then, by the server's clock
    missed_a_moment: bool = False
    is_past_its_questions: bool = False
    protected: int = 0  # attempts that protection has added to the policy, and `number` leaves out
    excused: int = 0

    def as_detail(self) -> str:
        return _MARK + self.model_dump_json()

    @classmethod
    def among(cls, details: Sequence[object]) -> Self | None:
        if details and isinstance(detail := details[-1], str) and detail.startswith(_MARK):
            with suppress(ValueError):
                return cls.model_validate_json(detail.removeprefix(_MARK))
        return None


@dataclass
class Prompt:
    """A call of the program's own `ask`, which outlives the attempt that made it."""

    request_id: str
    answer: asyncio.Task[Answer | None]


@dataclass
class _Kept:
    handover: Handover
    due: float
    prompt: Prompt | None


class Handovers:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._kept: dict[tuple[str | None, str], _Kept] = {}

    async def take(
        self, info: activity.Info, bookmarked: Handover | None, seconds: float
    ) -> tuple[Handover, Prompt | None]:
        """One that is `bookmarked` shows that the activity has not begun since."""
        kept = self._kept.pop(_key(info), None)
        prompt, found = kept.prompt if kept else None, await self._left(info, kept, seconds)
        if bookmarked is not None and (found is None or found.progress is None):
            rest = {"progress": bookmarked.progress, "attempt": info.attempt}
            rest |= {"may_have_written": bookmarked.may_have_written}
            found = (found or bookmarked).model_copy(update=rest)
        number = info.attempt
        return found or Handover(attempt=number, number=number, may_have_written=number > 1), prompt

    async def _left(
        self, info: activity.Info, kept: _Kept | None, seconds: float
    ) -> Handover | None:
        # After a reset the same attempt comes round again, and must not use the same approval.
        scheduled = info.current_attempt_scheduled_time.timestamp()
        if kept and kept.handover.attempt == info.attempt and scheduled <= kept.due:
            return kept.handover
        if info.attempt > 1 and is_on_server(info):
            failure = await self._server.last_failure(info, seconds)
            found = Handover.among(failure.details if isinstance(failure, ApplicationError) else ())
            if found is not None and found.attempt == info.attempt:
                return found
        return None

    def leave(
        self,
        info: activity.Info,
        handover: Handover,
        due: float = math.inf,
        prompt: Prompt | None = None,
    ) -> None:
        """`due` is when the next attempt is to be scheduled, by the server's clock."""
        self._kept[_key(info)] = _Kept(handover, due + _LEEWAY_SECONDS, prompt)
        if len(self._kept) > _MOST_ACTIVITIES:
            self._drop(next(iter(self._kept)))

    def forget(self, info: activity.Info) -> None:
        self._drop(_key(info))

    def _drop(self, key: tuple[str | None, str]) -> None:
        if (kept := self._kept.pop(key, None)) and kept.prompt:
            kept.prompt.answer.cancel()


def _key(info: activity.Info) -> tuple[str | None, str]:
    return info.workflow_run_id or info.activity_run_id, info.activity_id
