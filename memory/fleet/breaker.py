"""The circuit breaker: whether a dependency is down, by its latest calls, and when to probe it."""

from collections import Counter

import msgspec

from habitus.memory.fleet.outcomes import Outcome
from habitus.memory.kernel.tables import StoredStruct
from habitus.schemas.times import SECOND

_CALLS_KEPT, _NEWEST_KEPT = 20, 4
_MOST_OF_ONE_CALLER = 12  # so that a busy caller's failures cannot crowd out the others' successes
_FEWEST_FAILURES = 8  # more than the attempts of one step, whose own input may be at fault
_FAILING_SHARE = 0.7
_KEPT_MS = {"answered": 60 * SECOND, "throttled": 60 * SECOND, "failed": 600 * SECOND}
LONGEST_PROBE_PAUSE = 30 * SECOND
_LONGEST_WRITE_PAUSE = 300 * SECOND
PROBE_LEASE = 120 * SECOND  # a probe that has not ended by then is taken for lost


class Call(StoredStruct, array_like=True):
    """`caller` is empty for one of the successes of several."""

    outcome: Outcome
    caller: str
    time: int


class Outage(StoredStruct):
    since: int
    probes_from: int  # the number of the first permit since then
    next_probe_at: int
    only: str = ""  # the caller for whom alone it is down, while nobody else has called
    probes: int = 0
    probe: str | None = None  # the ticket of the one that is under way
    probe_until: int = 0
    next_write_at: int = 0  # before then no write probes
    # Whose turn it was last: a start's place in time, and its caller.
    last_since: int = -1
    last_caller: str = ""
    has_met_silence: bool = False  # a probe never ended, as when its process has died
    newest: list[str] = msgspec.field(default_factory=list)  # the tickets that came last

    def concerns(self, caller: str) -> bool:
        return self.only in ("", caller)

    def note_arrival(self, ticket: str) -> None:
        self.newest = [*self.newest[1 - _NEWEST_KEPT :], ticket]

    def end_probe(self, now: int, *, failed: bool) -> None:
        """One that told nothing is followed by the next at once."""
        self.probe, self.probes = None, self.probes + failed
        pause = min(2 * SECOND << min(self.probes, 8), LONGEST_PROBE_PAUSE) if failed else 0
        self.next_probe_at = now + pause

    def spare_writes(self, now: int) -> None:
        """A probe has cost a run, so the longer the outage has lasted, the later the next may."""
        self.next_write_at = now + min((now - self.since) // 2, _LONGEST_WRITE_PAUSE)


def begin_outage(now: int, only: str, next_number: int) -> Outage:
    return Outage(since=now, probes_from=next_number, next_probe_at=now + 2 * SECOND, only=only)


def note(recent: list[Call], call: Call, times: int = 1) -> None:
    recent[:] = [one for one in recent if call.time - one.time <= _KEPT_MS[one.outcome]]
    recent += [call] * min(times, _CALLS_KEPT)
    own = [place for place, one in enumerate(recent) if one.caller == call.caller != ""]
    for place in reversed(own[:-_MOST_OF_ONE_CALLER]):
        del recent[place]
    del recent[:-_CALLS_KEPT]


def down_for(recent: list[Call]) -> str | None:
    """Empty if it is down for everyone, a caller if for that one, and None if it is up."""
    calls = [call for call in recent if call.outcome != "throttled"]
    suspect = _mostly_failed(calls) or _mostly_failed(calls[-_FEWEST_FAILURES:])
    if not suspect:
        return None
    ((worst, _),) = Counter(c.caller for c in suspect if c.outcome == "failed").most_common(1)
    others = Counter(call.outcome for call in suspect if call.caller != worst)
    if others["failed"] > max(others["answered"], 1):
        return ""
    return None if others_succeed(calls, worst) else worst


def _mostly_failed(calls: list[Call]) -> list[Call]:
    failures = sum(call.outcome == "failed" for call in calls)
    return calls if failures >= max(_FEWEST_FAILURES, _FAILING_SHARE * len(calls)) else []


def others_succeed(calls: list[Call], caller: str) -> bool:
    return any(call.outcome == "answered" and call.caller != caller for call in calls)
