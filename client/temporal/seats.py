"""How long an activity that the gate holds stays in its worker, and how long it then rests.

One that rests is not in the gate's line. So a few stay for a while, to take a probe or a slot as it
comes, and the others only look whether it is their turn. One that waits for approvers has nothing
to take, and would lose its attempt if its worker died, so it never stays.
"""

import heapq
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from habitus.client.calls import Progress

_STAY, _GLANCE, _FOR_APPROVERS = 2.0, 0.1, 0.0  # seconds
_PROMPT = 1.0  # a gate that has no line answers sooner
_IDLE = 3 * _STAY  # for a seat in which no verdict came
_SEATS, _SEATS_IF_STALLED = 4, 1
_USUAL_REST, _LONGEST_REST = 30.0, 600.0
# For each activity that rests already, so that a crowd's attempts cannot fill the task queue.
_REST_EACH, _REST_EACH_IF_STALLED = 0.04, 0.1


class Seats:
    """Of one worker, for each thing that holds starts. Used on the worker's loop alone."""

    def __init__(self) -> None:
        self._taken: dict[str, list[float]] = {}  # since when, oldest first
        self._idle: list[tuple[float, str]] = []  # until when
        self._resting: list[float] = []  # a heap of when they are to come back

    @contextmanager
    def stay(self, held: Progress) -> Iterator[float]:
        """Gives the seconds. An exception in the block means that no verdict came."""
        if held.awaits_approvers:
            yield _FOR_APPROVERS
            return
        now, line = time.monotonic(), _line_of(held)
        self._idle = [one for one in self._idle if one[0] > now]
        taken, idle = self._taken.get(line, []), sum(one == line for _, one in self._idle)
        if _is_stalled(held):
            is_full = len(taken) + idle >= _SEATS_IF_STALLED
        else:
            has_a_line = idle > 0 or any(now - since > _PROMPT for since in taken[:1])
            is_full = has_a_line and len(taken) + idle >= _SEATS
        if is_full:
            yield _GLANCE
            return
        self._taken.setdefault(line, taken).append(now)
        try:
            yield _STAY
        except Exception:
            self._idle.append((time.monotonic() + _IDLE, line))
            raise
        else:
            self._idle = [one for one in self._idle if one[1] != line]
        finally:
            taken.remove(now)
            if not taken:
                del self._taken[line]

    def rest(self, held: Progress, waited: float, longest: float) -> float:
        """At random, so that those who were held together do not come back together."""
        now, resting = time.monotonic(), self._resting
        while resting and resting[0] <= now:
            heapq.heappop(resting)
        if _is_stalled(held):
            alone, each = 1 + waited / 2, _REST_EACH_IF_STALLED
        else:
            alone, each = (2 if held.awaits_approvers else 0.5) + waited / 10, _REST_EACH
        seconds = max(min(alone, _USUAL_REST), min(each * len(resting), _LONGEST_REST))
        seconds = min(seconds * random.uniform(0.5, 1), longest)
        heapq.heappush(resting, now + seconds)
        return seconds


def _is_stalled(held: Progress) -> bool:
    """Whether the line stands still: the dependency takes no calls, or habitus is away."""
    return held.param("state") in ("down", "paused") or held.param("held_by") is None


def _line_of(held: Progress) -> str:
    assert held.event is not None
    return f"{held.event['step']['plugin']} {held.param('held_by')} {held.param('state')}"
