"""One attempt of an activity as a step: where it waits, and who retries it."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.exceptions import CancelledError

from habitus.client.calls import AGAIN, Call, Follow, Progress
from habitus.client.client import Habitus
from habitus.client.errors import Unanswered
from habitus.client.questions import Answer, Question
from habitus.client.replacing import HALTS
from habitus.client.steps import Step
from habitus.client.sync_async import AWAITING
from habitus.client.temporal import errors
from habitus.client.temporal.bookmarks import Bookmark
from habitus.client.temporal.handovers import Handover, Prompt
from habitus.client.temporal.holding import Hold, Parked
from habitus.client.temporal.running import Runner
from habitus.client.temporal.schedule import Schedule
from habitus.client.temporal.server import is_on_server
from habitus.schemas.envelope import Json
from habitus.schemas.steps import Error

Phase = Callable[[], Awaitable[Progress]]
_SHARE_TO_WAIT = 0.9  # of the time left, so that there is some to report in
_LATE_SECONDS = 2  # those who come back later than this for their moments would bunch


class ActivityCall(Call):
    passes = (CancelledError, Parked)
    hands_over = True

    def __init__(
        self,
        habitus: Habitus,
        step: Step,
        envelope: Json,
        info: activity.Info,
        *,
        schedule: Schedule,
        hold: Hold,
        runner: Runner,
        handover: Handover,
        bookmark: Bookmark,
        prompt: Prompt | None,
    ) -> None:
        super().__init__(habitus, AWAITING, step, envelope, info.activity_id)
        self._info, self._schedule, self._hold, self._runner = info, schedule, hold, runner
        self.first_attempt = handover.number + handover.protected
        self.repeated = handover.number > 1 or schedule.is_tight()
        if handover.waiting_since and not handover.progress and "role_id" in envelope:
            self.first_attempt = max(self.first_attempt, 2)  # or the role's path gets it again
        self.may_have_written, self.prompt = handover.may_have_written, prompt
        self.wanted_delay: float | None = None  # a rule's, before an attempt of Temporal's
        self.is_protected_retry = False  # and that attempt is not to be one of the policy's
        self.is_past_its_questions, self.excused = handover.is_past_its_questions, handover.excused
        self.missed_a_moment, self._handover = handover.missed_a_moment, handover
        self._bookmark, self.keeps_its_start = bookmark, bookmark.handover is not None
        self._now: Progress | None = None
        self._is_cleared = self._has_begun = self._has_an_answer = False
        self._pause = 0.0

    @property
    def is_first(self) -> bool:
        return self._handover.number == 1

    @property
    def bookmarked(self) -> Progress | None:
        """The start that this attempt leaves open, for the next."""
        handover = self._bookmark.handover if self.keeps_its_start else None
        return handover.progress if handover else None

    async def run(self) -> Any:
        return await self._runner.run()

    def seconds_left(self) -> float:
        if self._hold.is_brief:
            return self._hold.seconds_to_wait
        # The news of a timeout still has to be sent, and a request with no time trips the breaker.
        return math.inf if self._runner.is_dead else self._schedule.left

    def code_of(self, error: Exception) -> str | None:
        return super().code_of(error) or errors.code_of(error)

    def fallback(self, name: str) -> Callable[[], Awaitable[Any]] | None:
        return None if self._runner.is_dead else super().fallback(name)

    def may_retry(self, error: Exception, seconds: float) -> bool:
        """Here, only once Temporal's policy is spent: its own attempts keep their times."""
        schedule, cost = self._schedule, seconds + self._pause
        if self._runner.is_dead or self._info.retry_policy is None:
            return False
        if schedule.goes_on(errors.own_delay(error)):
            self.wanted_delay = seconds
            return False
        if cost <= schedule.allowance:
            return True
        if seconds < schedule.left and schedule.attempts_left <= 0 and self._hold.is_free(seconds):
            self.wanted_delay = seconds
            return False
        # A write that a timeout cuts short is worse than one that was turned away.
        return not self.is_write and schedule.left - cost >= schedule.allowed / 2

    def may_retry_protected(self, error: Exception, seconds: float) -> bool:
        if self._runner.is_dead or not self._hold.can_rest(seconds):
            return self.may_retry(error, seconds)
        self.wanted_delay, self.is_protected_retry = seconds, True
        return False

    async def hold(self, now: Progress, follow: Follow) -> Progress:
        self.is_past_its_questions |= now.is_past_its_questions and now.number > 0
        if now.is_at_the_gate:
            return await self._hold.wait_at_the_gate(now, follow)
        # A place in a limit's queue is not kept: its slot would idle between two attempts.
        keep = None if now.may_start_again else now
        return await self._hold.wait(partial(follow, math.inf), keep)

    async def make_time(self, now: Progress, seconds_left: float) -> float:
        seconds = now.delay_ms / 1000
        if not self._hold.can_rest(seconds):
            return await super().make_time(now, seconds_left)
        seconds = seconds and self.habitus.connection.clock.delay(seconds)
        await self._hold.park_until(now, seconds)
        self.check_time(seconds, self._schedule.left)
        return seconds

    async def once(self, phase: Phase) -> Progress:
        """The first phase is the start, and the one that follows its clearance is the run."""
        if self._is_cleared and not self._has_begun:
            self._has_begun = True
            return await phase()
        if self._has_begun:
            return await phase()
        if self._now is None:
            now = await self._resume() or await phase()
        elif self._has_an_answer or self._now.verdict in ("wait", AGAIN):
            now = await phase()
        else:
            now = await self._hold.wait(phase, self._now)
        if now.is_guarded and self._now is not None and now.number > self._now.number > 0:
            self._hold.since = self._schedule.now  # or days of approval would lengthen its rests
        self._now, self._has_an_answer = now, False
        if now.is_guarded and now.is_pending:
            waiting = {"progress": now, "waiting_since": self._hold.since}
            handover = self._handover.model_copy(update=waiting)
            self.keeps_its_start = is_on_server(self._info)
            await self._bookmark.put(handover, self._hold.seconds_to_ask)
        self.keeps_its_start &= now.verdict not in HALTS
        if now.verdict == "approve" if self.step.approval else not now.is_pending:
            return await self._clear(now)
        return now

    async def ask(self, question: Question) -> Answer | None:
        if self.habitus.ask is None:
            return None
        if self._has_begun:
            return await self._prompt(question)
        if self._schedule.attempts_left > 0:
            answer = await self._hold.wait(partial(self._prompt, question), self._now)
        else:
            answer = await self._hold.wait(partial(super().ask, question), self._now, briefly=False)
        self._has_an_answer = answer is not None
        return answer

    async def _prompt(self, question: Question) -> Answer | None:
        if self.prompt is None or self.prompt.request_id != question.request_id:
            self.drop_prompt()
            self.prompt = Prompt(question.request_id, asyncio.create_task(super().ask(question)))
        seconds = self.seconds_left() if self._hold.is_brief else self._schedule.left
        await asyncio.wait([self.prompt.answer], timeout=seconds * _SHARE_TO_WAIT)
        if not self.prompt.answer.done():
            raise Unanswered(f"{self.step.name} ran out of time while waiting for an answer.")
        return self.prompt.answer.result()

    def drop_prompt(self) -> None:
        if self.prompt is not None:
            self.prompt.answer.cancel()
            self.prompt = None

    async def _clear(self, now: Progress) -> Progress:
        self._is_cleared = True
        if self._runner.is_dead:
            raise Unanswered(f"{self.step.name} was let through after its time had run out.")
        if now.goes_ahead:
            await self._hold.check_wanted()
        if now.goes_ahead and not now.param("reserved"):
            self._pause = now.delay_ms / 1000
            pause = await self._hold.let_through(now, self.habitus.connection.clock.delay)
            now = now._replace(delay_ms=round(pause * 1000))
        if now.verdict not in HALTS and not await self._bookmark.remove(self._hold.seconds_to_ask):
            raise Unanswered(f"{self.step.name} was approved, but Temporal did not let it begin.")
        self.keeps_its_start = False
        return now

    async def _resume(self) -> Progress | None:
        """A moment that is missed is given up, but only once: the next may come as late."""
        now, moment = self._handover.progress, self._handover.moment
        if now is None or moment is None:
            return now
        is_late = self._schedule.now - moment > _LATE_SECONDS
        if is_late and not (self.missed_a_moment or now.is_guarded):
            self.missed_a_moment = True
            return Progress(now.event, AGAIN)
        await asyncio.sleep(max(moment - self._schedule.now, 0))
        return now

    def amend(self, failure: Json, error: Exception, is_write: bool) -> None:
        if not errors.is_retryable(error, self._info):
            failure["permanent"] = True
        if (delay := errors.own_delay(error)) is not None:
            asked = delay.total_seconds() * 1000
            failure["retry_after_ms"] = max(failure.get("retry_after_ms", 0), asked)
        if is_write and self.may_have_written:  # in an earlier attempt of Temporal's
            failure["not_started"] = False
        self.may_have_written |= not Error(**failure).turned_away
