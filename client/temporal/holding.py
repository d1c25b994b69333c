"""Holding an activity for a person, a limit or a pause, at no cost in attempts or in time to run.

Temporal has no way to stop an attempt's clock: the worker cancels it at the timeout that it began
with, whatever the server is told later. So an attempt that has waited for a while is handed back
as a failure, and the policy gets an attempt in its place.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from temporalio import activity

from habitus.client.calls import Follow, Progress
from habitus.client.errors import Unanswered
from habitus.client.temporal import errors
from habitus.client.temporal.running import uncancel
from habitus.client.temporal.schedule import Schedule
from habitus.client.temporal.seats import Seats
from habitus.client.temporal.server import Server, is_on_server

T = TypeVar("T")
_SHORTEST_WAIT = 0.05  # enough to ask once
_LONGEST_WAIT = 60.0  # while it waits, an activity has one of its worker's slots
_LONGEST_REST = 30.0
_LONGEST_REQUEST = 10.0
_LOCAL_MARGIN = 0.25
_SHUT_DOWN = "Its worker was shut down while it waited."
_NO_WAIT = 0.5  # the gate takes this long to let a start through that it does not hold
_LONGEST_NAP, _HEAD_START = 2.0, 1.0  # before a reserved moment; Temporal's timers may be late


class HandedBack(Unanswered):
    """The next attempt is to come after `seconds`, and starts the step again."""

    def __init__(self, reason: str, seconds: float, progress: Progress | None = None) -> None:
        super().__init__(reason)
        self.seconds, self.progress = seconds, progress


class Parked(HandedBack):
    """The next attempt goes on from `progress`, with the same question, approval or slot."""


class Hold:
    """`since` is when an earlier attempt began to wait, by the server's clock."""

    def __init__(
        self,
        info: activity.Info,
        schedule: Schedule,
        server: Server,
        seats: Seats,
        since: float | None,
        patience: float | None,
    ) -> None:
        self._info, self._schedule, self._server = info, schedule, server
        self.since, self._patience = since or schedule.now, patience or math.inf
        self.is_brief = False  # a wait is under way that is to end with the allowance
        self.reached_deadline = False  # a retry in the last moments would only ask again
        self.moment: float | None = None  # that it was parked for, by the server's clock
        self._seats, self._has_waited = seats, False

    @property
    def seconds_to_wait(self) -> float:
        schedule = self._schedule
        return max(min(schedule.allowance, _LONGEST_WAIT - schedule.spent), _SHORTEST_WAIT)

    @property
    def seconds_to_ask(self) -> float:
        """For a request to Temporal."""
        return max(min(self._schedule.left / 2, _LONGEST_REQUEST), _SHORTEST_WAIT)

    def is_free(self, delay: float = 0) -> bool:
        """Whether an attempt can be had after that delay, beyond those of the policy."""
        return self._helps(delay) and self._gets_attempts()

    def can_rest(self, delay: float) -> bool:
        """`is_free` for a start that cannot begin any sooner if it stays."""
        return (
            self._may_hand_back() and delay <= self._schedule.longest_rest and self._gets_attempts()
        )

    async def add_attempt(self) -> bool:
        return self._schedule.attempts_left == math.inf or await self._server.add_attempt(
            self._info, self.seconds_to_ask
        )

    async def wait(
        self, waiting: Callable[[], Awaitable[T]], keep: Progress | None, *, briefly: bool = True
    ) -> T:
        """`waiting` raises `Unanswered` when its time is up, and may then be called again."""
        self._has_waited = True
        while True:
            self.is_brief = briefly and self.is_free()
            try:
                return await waiting()
            except asyncio.CancelledError:
                if activity.is_worker_shutdown() and self.is_free():
                    uncancel()
                    await self._hand_back(_SHUT_DOWN, 0, keep)
                raise
            except Unanswered as unanswered:
                waited = self._schedule.now - self.since
                if waited >= self._patience:
                    raise
                if self.is_brief:
                    await self._hand_back(str(unanswered), self._rest(waited), keep)
                elif self._may_spend_an_attempt():
                    raise _handed_back(str(unanswered), await self._sit_out(), keep) from None
                else:
                    self.reached_deadline = self._schedule.ends_at_deadline
                    raise
            finally:
                self.is_brief = False

    async def wait_at_the_gate(self, held: Progress, follow: Follow) -> Progress:
        """Its start is withdrawn while it rests, or a probe or a slot would go to one that sleeps.

        One that habitus has yet to answer is kept, since each new one would be buffered. So is one
        under a guard, which would ask again.
        """
        schedule = self._schedule
        keep = None if held.param("held_by") and held.may_start_again else held
        if self.can_rest(1):
            began = schedule.spent
            try:
                with self._seats.stay(held) as seconds:
                    return await follow(min(seconds, schedule.left / 2))
            except asyncio.CancelledError:
                if activity.is_worker_shutdown():
                    uncancel()
                    await self._rest_for(_SHUT_DOWN, 0, keep)
                raise
            except Unanswered as unanswered:
                if (waited := schedule.now - self.since) >= self._patience:
                    raise
                longest = min(schedule.longest_rest / 2, self._patience - waited)
                await self._rest_for(str(unanswered), self._seats.rest(held, waited, longest), keep)
            finally:
                self._has_waited |= schedule.spent - began > _NO_WAIT or schedule.allowance < 0
        return await self.wait(partial(follow, math.inf), keep)

    async def park_until(self, now: Progress, seconds: float) -> None:
        """Returns if the moment is to be waited for in this attempt."""
        schedule = self._schedule
        if (seconds or self._has_waited) and seconds > min(schedule.allowance, _LONGEST_NAP):
            self.moment = schedule.now + seconds
            head_start = min(_HEAD_START, (schedule.allowance + schedule.spent) / 2)
            reason = f"{self._info.activity_type} waits for its moment."
            if is_on_server(self._info):
                cleared = now.at_its_moment()
                await self._rest_for(reason, max(seconds - head_start, 0), cleared)
            self.moment = None

    async def check_wanted(self) -> None:
        if self._has_waited and await self._server.has_given_up(self._info, self.seconds_to_ask):
            raise Unanswered(f"Temporal gave {self._info.activity_type} up while it waited.")

    async def let_through(self, now: Progress, clock: Callable[[float], float]) -> float:
        """Returns the pause to take here, unless the activity is to begin in a fresh attempt."""
        schedule, name = self._schedule, self._info.activity_type
        pause = min(now.delay_ms / 1000, schedule.longest_pause()) if now.delay_ms else 0
        if (pause or self._has_waited) and pause > schedule.allowance:
            cleared, reason = now._replace(delay_ms=0), f"{name} is to begin with its whole time."
            # Only a failure on the server tells the next attempt for certain that it has paused.
            rest = pause if is_on_server(self._info) else 0
            if self.is_free(rest) and (rest or schedule.allowance < 0) and await self.add_attempt():
                raise Parked(reason, clock(rest) if rest else 0, cleared)
            if schedule.left < schedule.allowed / 2 and self._may_spend_an_attempt():
                raise Parked(reason, await self._sit_out(), cleared)
        return min(pause, max(schedule.allowance, 0))

    async def _hand_back(self, reason: str, seconds: float, keep: Progress | None) -> None:
        """Returns if the deadline is too near for that, or if Temporal refuses."""
        if self.is_free() and await self.add_attempt():
            raise _handed_back(reason, seconds, keep) from None

    async def _rest_for(self, reason: str, seconds: float, keep: Progress | None) -> None:
        if self.can_rest(seconds) and await self.add_attempt():
            raise _handed_back(reason, seconds, keep) from None

    def _rest(self, waited: float) -> float:
        """A long wait must not keep Temporal busy."""
        return min(waited / 10, _LONGEST_REST, self._schedule.latest_fresh_start)

    async def _sit_out(self) -> float:
        """Returns the delay before the next attempt.

        A local attempt's timer runs on after its failure, and would end the next attempt. A long
        delay would get past it too, but gives the activity another id.
        """
        if not self._info.is_local:
            return 0
        await asyncio.sleep(self._schedule.left - _LOCAL_MARGIN)
        return 2 * _LOCAL_MARGIN

    def _may_spend_an_attempt(self) -> bool:
        return self._helps(0) and self._schedule.attempts_left > 0

    def _gets_attempts(self) -> bool:
        is_unlimited = self._schedule.attempts_left == math.inf and not self._info.is_local
        return is_unlimited or self._server.adds_attempts(self._info)

    def _helps(self, delay: float) -> bool:
        return self._may_hand_back() and delay <= self._schedule.latest_fresh_start

    def _may_hand_back(self) -> bool:
        return (
            self._info.retry_policy is not None
            and errors.is_retryable(Unanswered(), self._info)
            and self._schedule.left > 0
        )


def _handed_back(reason: str, seconds: float, keep: Progress | None) -> HandedBack:
    return HandedBack(reason, seconds) if keep is None else Parked(reason, seconds, keep)
