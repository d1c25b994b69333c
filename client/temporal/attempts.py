"""One attempt of an activity, from what the last one left to what Temporal is told."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.worker import ExecuteActivityInput

from habitus.client.calls import Progress, abandonment_of
from habitus.client.client import Habitus
from habitus.client.errors import Unanswered
from habitus.client.runs import Run
from habitus.client.steps import Step
from habitus.client.temporal import errors
from habitus.client.temporal.activities import ActivityCall
from habitus.client.temporal.bookmarks import Bookmark
from habitus.client.temporal.endings import Endings
from habitus.client.temporal.handovers import Handover, Handovers
from habitus.client.temporal.holding import HandedBack, Hold
from habitus.client.temporal.orphans import Orphans
from habitus.client.temporal.running import Runner
from habitus.client.temporal.schedule import Schedule
from habitus.client.temporal.seats import Seats
from habitus.client.temporal.server import Server, is_on_server
from habitus.client.temporal.variants import Variants
from habitus.schemas.envelope import Json


@dataclass(frozen=True)
class Shared:
    """By all the attempts that come to one interceptor."""

    habitus: Habitus
    server: Server
    handovers: Handovers
    endings: Endings
    orphans: Orphans
    variants: Variants = field(default_factory=Variants)
    seats: Seats = field(default_factory=Seats)


class ActivityAttempt:
    """`function` runs the activity. It is told how many attempts were handed back."""

    _call: ActivityCall
    _hold: Hold
    _protected: int

    def __init__(
        self,
        shared: Shared,
        info: activity.Info,
        bookmark: Bookmark,
        function: Callable[[int], Coroutine[Any, Any, Any]],
    ) -> None:
        self._shared, self._info, self._bookmark = shared, info, bookmark
        self._schedule = schedule = Schedule(info)
        self._runner = Runner(lambda: function(max(info.attempt - schedule.number, 0)), schedule)

    async def execute(self, step: Step, run: Run, input: ExecuteActivityInput) -> Any:
        await self._prepare(step, run)
        self._call.of(input.fn, input.args, {})
        self._call.variant = self._shared.variants.of(input, self._info)
        try:
            result = await self._outcome()
        except HandedBack as handed:
            failure = await self._hand_back(handed, run)
        except Exception as error:
            failure = await self._fail(errors.halting(error, final=self._hold.reached_deadline))
        else:
            self._shared.handovers.forget(self._info)
            return result
        finally:
            self._call.drop_prompt()
            if (waiting := self._call.bookmarked) is not None:
                self._give_up_when_gone(waiting, run)
                self._shared.orphans.note(run.envelope["user_id"])
        raise failure  # out here, or the SDK would report what it replaces as its cause

    async def _prepare(self, step: Step, run: Run) -> None:
        shared, info, schedule = self._shared, self._info, self._schedule
        seconds = min(schedule.left / 4, 5)
        handover, prompt = await shared.handovers.take(info, self._bookmark.handover, seconds)
        schedule.number = handover.number
        patience = shared.habitus.connection.settings.patience_seconds
        self._hold = Hold(
            info, schedule, shared.server, shared.seats, handover.waiting_since, patience
        )
        self._protected = handover.protected
        self._call = ActivityCall(
            shared.habitus,
            step,
            run.envelope,
            info,
            schedule=schedule,
            hold=self._hold,
            runner=self._runner,
            handover=handover,
            bookmark=self._bookmark,
            prompt=prompt,
        )
        # This one is for an attempt that times out.
        after = self._handover(1)
        after.may_have_written = True
        shared.handovers.leave(info, after)

    async def _outcome(self) -> Any:
        """Once the function has run, no wait for habitus loses what it returned or raised."""
        runner = self._runner
        try:
            result = await self._call.habitus.execute(self._call)
            if not runner.timed_out:
                return result
        except HandedBack:
            raise
        except (Unanswered, asyncio.CancelledError) as error:
            if runner.latest is None:
                raise
            runner.latest.cancel(*error.args)
        except Exception:
            if not runner.timed_out:
                raise
        assert runner.latest is not None
        return await runner.latest

    async def _hand_back(self, handed: HandedBack, run: Run) -> Exception:
        shared, info, progress = self._shared, self._info, handed.progress
        handover = self._handover(self._runner.runs)
        handover.waiting_since, handover.progress = self._hold.since, progress
        handover.moment, handover.missed_a_moment = self._hold.moment, self._call.missed_a_moment
        handover.is_past_its_questions = self._call.is_past_its_questions
        prompt, self._call.prompt = self._call.prompt, None
        shared.handovers.leave(info, handover, self._schedule.now + handed.seconds, prompt)
        if progress is None:  # its place is to be given up before another worker takes a new one
            await shared.habitus.aflush(self._hold.seconds_to_ask)
            shared.endings.put_off(run.id, handed.seconds)
        else:
            self._give_up_when_gone(progress, run)
        return errors.handed_back(str(handed), handed.seconds, handover.as_detail())

    def _give_up_when_gone(self, progress: Progress, run: Run) -> None:
        shared, info = self._shared, self._info
        if progress.event is not None and is_on_server(info):
            give_up = partial(_give_up, shared, info, progress.event)
            shared.endings.when_gone(run.id, info.activity_id, give_up)

    async def _fail(self, error: Exception) -> Exception:
        """The error itself, unless Temporal is to retry it at another time than it would."""
        info, schedule, wanted = self._info, self._schedule, self._call.wanted_delay
        own = errors.own_delay(error)
        if self._runner.is_dead:
            return error
        if self._call.is_protected_retry and await self._hold.add_attempt():
            return self._retry_protected(error)
        if errors.is_retryable(error, info) and schedule.goes_on(own):
            due = own.total_seconds() if own else schedule.interval()
            delay = due if own or wanted is None else min(max(due, wanted), due + schedule.spare())
        elif wanted is not None and self._hold.is_free() and await self._hold.add_attempt():
            due, delay = None, self._shared.habitus.connection.clock.delay(wanted)
        else:
            self._shared.handovers.forget(info)
            return error
        handover = self._handover(max(self._runner.runs, 1))
        self._shared.handovers.leave(info, handover)
        if handover.number != handover.attempt:  # Temporal's own count would stretch its interval
            return errors.delayed(error, delay, handover.as_detail())
        return error if delay == due else errors.delayed(error, delay)

    def _retry_protected(self, error: Exception) -> Exception:
        """The attempt that follows is habitus's own, under the same approval."""
        call, shared, schedule = self._call, self._shared, self._schedule
        assert call.next_attempt is not None and call.wanted_delay is not None
        handover = self._handover(self._runner.runs - 1)
        handover.protected = call.next_attempt - handover.number
        handover.is_past_its_questions = True
        delay = shared.habitus.connection.clock.delay(call.wanted_delay)
        shared.handovers.leave(self._info, handover, schedule.now + delay)
        return errors.delayed(error, delay, handover.as_detail())

    def _handover(self, runs: int) -> Handover:
        return Handover(
            attempt=self._info.attempt + 1,
            number=self._schedule.number + runs,
            may_have_written=self._call.may_have_written,
            protected=self._protected,
            excused=self._call.excused,
        )


def _give_up(shared: Shared, info: activity.Info, start: Json) -> None:
    """The activity was cancelled, or reached its deadline, between two attempts."""
    shared.handovers.forget(info)
    shared.habitus.publish(abandonment_of(start))
