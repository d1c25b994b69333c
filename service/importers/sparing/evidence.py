"""What a dependency would have answered at a moment, going by the calls that the log has."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate, groupby
from operator import attrgetter

from habitus.schemas.times import SECOND
from habitus.service.importers.sparing.calls import Attempt, Call

SILENCE = 600 * SECOND  # after which the log no longer says how a dependency is
FULL_FOR = 10 * SECOND  # after a 429, in which it takes no more calls than it did in the log
_IN_A_ROW = 3  # failures, of which none is then put down to its own input

_START = attrgetter("start")


class Evidence:
    """Of one dependency. Only a success or its own trouble tells: a 404 is its caller's."""

    def __init__(self, calls: list[Call]) -> None:
        telling = [
            (attempt, call.step.name)
            for call in calls
            for attempt in call.attempts
            if attempt.error is None or attempt.met_trouble
        ]
        # Of calls that began together, a failure has the last word.
        telling.sort(key=lambda one: (one[0].start, one[0].error is not None))
        every = [attempt for attempt, _ in telling]
        self._starts = [one.start for one in every]
        self._heard_until = list(accumulate((one.end for one in every), max))
        self._successes = [one for one in every if one.error is None]
        self._troubles = [one for one in every if one.error is not None]
        self._refusals = [one for one in every if _code(one) == "429"]
        self._verdicts = [one for one in every if _code(one) != "429"]  # whether it is up
        self._by_step: defaultdict[str, list[Attempt]] = defaultdict(list)
        for attempt, name in telling:
            self._by_step[name].append(attempt)
        stretches = (list(own) for _, own in groupby(self._verdicts, lambda one: not one.error))
        self._alone = {id(one) for own in stretches if len(own) < _IN_A_ROW for one in own}
        retried = [call for call in calls if call.attempts[1:] and _code(call.attempts[0]) == "500"]
        self._do_500s_pass = 2 * sum(call.error is None for call in retried) > len(retried)

    def failed_alone(self, call: Call) -> bool:
        """Whether it failed among successes, so that its own input may be at fault."""
        return call.error is not None and id(call.attempts[-1]) in self._alone

    def is_silent(self, now: int) -> bool:
        place = bisect_right(self._starts, now)
        return place > 0 and now > self._heard_until[place - 1] + SILENCE

    def has_trouble_between(self, first: int, last: int) -> bool:
        return _between(self._troubles, first, last) > 0

    def answer(self, call: Call, number: int, now: int, served: float) -> Attempt:
        """The logged attempt that the call would go like, if it were made now.

        It stands in for the call's attempt of this `number`, which began no later. So many other
        calls have been `served` within `FULL_FOR`.
        """
        own = call.attempts[number]
        if now == own.start or (own.error and not own.met_trouble):
            return own
        latest, refusal = _latest(self._verdicts, now) or own, _latest(self._refusals, now)
        if latest.error:
            return latest
        is_limited = refusal is not None and now < refusal.start + FULL_FOR
        if refusal and is_limited and served >= _between(self._successes, now - FULL_FOR, now):
            return refusal
        if own.error is None:
            return own
        if latest.start < own.end or not self._may_work(call, now):
            return own
        return latest if call.attempts[-1].met_trouble else call.attempts[-1]

    def _may_work(self, call: Call, now: int) -> bool:
        """Not if the fault stayed with this call, or with its step, while others were answered."""
        first, last = call.attempts[0], call.attempts[-1]
        stayed = last.met_trouble and _between(self._successes, first.end, last.start - 1) > 0
        if stayed and _code(last) != "429":
            return False
        if _code(last) == "500" and self.failed_alone(call) and not self._do_500s_pass:
            return False
        same = self._by_step[call.step.name]
        place = bisect_right(same, now, key=_START)
        return any(one.error is None for one in same[max(place - 1, 0) : place + 1])


def _latest(attempts: list[Attempt], now: int) -> Attempt | None:
    place = bisect_right(attempts, now, key=_START)
    return attempts[place - 1] if place else None


def _between(attempts: list[Attempt], first: int, last: int) -> int:
    return bisect_right(attempts, last, key=_START) - bisect_left(attempts, first, key=_START)


def _code(attempt: Attempt) -> str | None:
    return attempt.error.code if attempt.error else None
