"""A log's steps as calls with attempts, and which of them each failed run failed for.

Times are in milliseconds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import msgspec

from habitus.memory.fleet.outcomes import outcome_of
from habitus.schemas.steps import Error
from habitus.schemas.times import SECOND
from habitus.service.importers.learning.timeline import Case, milliseconds
from habitus.service.importers.logs.model import Step, StepEvent

_PASSED_ON_WITHIN = SECOND  # in which an inner step's failure reaches its caller


class Attempt(NamedTuple):
    start: int
    end: int
    error: Error | None
    tokens: float | None = None

    @property
    def met_trouble(self) -> bool:
        """Whether it failed in a way that is the dependency's, and that waiting may mend."""
        error = self.error
        return bool(error and not error.permanent and outcome_of(error) in ("failed", "throttled"))


@dataclass(eq=False, slots=True)
class Call:
    """A step whose last attempt has an outcome."""

    step: Step
    case: Case
    attempts: list[Attempt]
    is_timed: bool
    result: str | None

    @property
    def start(self) -> int:
        return self.attempts[0].start

    @property
    def end(self) -> int:
        return self.attempts[-1].end

    @property
    def error(self) -> Error | None:
        return self.attempts[-1].error

    @property
    def dependency(self) -> str:
        return self.step.plugin or self.step.name

    @property
    def met_trouble(self) -> bool:
        return any(attempt.met_trouble for attempt in self.attempts)


def calls_of(cases: Iterable[Case]) -> list[Call]:
    """By their starts, in whatever order the log had its cases."""
    calls = [
        Call(step, case, list(_attempts(step)), last.is_timed, last.result)
        for case in cases
        for step in case.steps
        if step.later_events and (last := step.later_events[-1]).type != "step-started"
    ]
    return sorted(calls, key=lambda call: (call.start, call.case.name))


def _attempts(step: Step) -> Iterator[Attempt]:
    start = milliseconds(step.time)
    for event in step.later_events:
        time = max(start, milliseconds(event.time))
        if event.type != "step-started":
            yield Attempt(start if event.is_timed else time, time, _error(event), event.tokens)
        start = time


def _error(event: StepEvent) -> Error | None:
    if event.type != "step-failed":
        return None
    permanent = {"permanent": True} if event.is_permanent else {}
    return msgspec.convert((event.error or {}) | permanent, Error, strict=False)


def causes(calls: Iterable[Call]) -> dict[str, set[Call]]:
    """By case: the calls without whose failures a failed run would have gone on.

    A run that began another step after the last of them may have failed for anything, and has none.
    """
    failed: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls:
        if call.error and call.case.status == "FAILED":
            failed[call.case.name].append(call)
    found = {}
    for name, own in failed.items():
        own.sort(key=lambda call: (call.end, -call.start))
        if milliseconds(own[0].case.steps[-1].time) <= max(own[-1].start, own[-1].end - 1):
            callers = {outer for inner, outer in pairwise(own) if _failed_with(outer, inner)}
            found[name] = set(own) - callers
    return found


def _failed_with(outer: Call, inner: Call) -> bool:
    """A log has no callers, but a step that spans another and fails just after it is one."""
    is_around = outer.start <= inner.start and (outer.start, outer.end) != (inner.start, inner.end)
    is_its_own = outer.step.plugin is not None and outer.attempts[-1].met_trouble
    return is_around and not is_its_own and outer.end - inner.end <= _PASSED_ON_WITHIN
