"""The three estimates of a log, and the words in which a terminal and a page both give them."""

from collections.abc import Iterator
from typing import NamedTuple

from habitus.schemas.envelope import Json
from habitus.schemas.policy import Policy
from habitus.service.guidance.captions import counted
from habitus.service.importers.learning.timeline import Timeline
from habitus.service.importers.logs.model import Log
from habitus.service.importers.sparing.calls import calls_of
from habitus.service.importers.sparing.failures import Failures
from habitus.service.importers.sparing.repeats import caching
from habitus.service.importers.sparing.savings import Estimate, Figures, cannot_tell

ALTERNATIVES = "Protection has retries in it, so the two do not add up: save one or the other."

_TIMES = ("seconds", "waiting_seconds")
_COLUMNS = {
    "runs": "Failed runs",
    "steps": "Failed steps",
    "calls": "Calls",
    "seconds": "Time",
    "tokens": "Tokens",
    "waiting_seconds": "Waiting added",
}


class Spared(NamedTuple):
    protection: Estimate
    retries: Estimate
    caching: Estimate

    def as_json(self) -> Json:
        return {kind: estimate.as_json() for kind, estimate in self._asdict().items()}

    def sections(self) -> list["Section"]:
        """Kinds that have the same reason for sparing nothing share a line."""
        sections: list[Section] = []
        for kind, estimate in self._asdict().items():
            if not estimate.savings and sections and sections[-1].estimate == estimate:
                sections[-1].kinds.append(kind)
            else:
                sections.append(Section([kind], estimate))
        return sections

    def assumptions(self) -> list[str]:
        overlap = [ALTERNATIVES] if self.protection.savings and self.retries.savings else []
        return list(dict.fromkeys(text for one in self for text in one.assumptions)) + overlap


def estimate(log: Log, timeline: Timeline, policy: Policy) -> Spared:
    if not (calls := calls_of(timeline.cases.values())):
        hint = f" ({log.unread_outcomes} may)" if log.unread_outcomes else ""
        return Spared(*[cannot_tell(f"the log does not say how its steps went{hint}")] * 3)
    failures = Failures(calls, policy)
    cached = caching(calls, policy, log.is_anonymous())
    return Spared(failures.protection(), failures.retries(), cached)


class Section(NamedTuple):
    kinds: list[str]
    estimate: Estimate

    def title(self) -> str:
        return _joined(self.kinds).capitalize()

    def sentences(self) -> Iterator[str]:
        estimate, total = self.estimate, self.estimate.total
        if not estimate.can_tell:
            yield f"What {_joined(self.kinds)} would spare is not known: {estimate.why_none}."
        elif not estimate.savings:
            yield f"{self.title()} would have spared nothing: {estimate.why_none}."
        else:
            gains = _joined(list(_gains(total))) or "nothing on the whole"
            yield f"{self.title()} would have spared {gains}."
            yield from _doubts(total)
            yield from _costs(total)
        if left := estimate.not_counted:
            what = "repeat" if self.kinds == ["caching"] else "failed step"
            reasons = "; ".join(f"{counted(number, what)} {why}" for why, number in left.items())
            yield f"Not counted: {reasons}."

    def header(self) -> list[str]:
        subject = "Step" if self.kinds == ["caching"] else "Dependency"
        return [subject, *(_COLUMNS[key] for key in self._keys())]

    def rows(self) -> list[list[str]]:
        return [
            [one.name, *(_cell(key, one.figures.get(key)) for key in self._keys())]
            for one in self.estimate.savings
        ]

    def _keys(self) -> list[str]:
        return [key for key in _COLUMNS if key in self.estimate.total]


def _cell(key: str, number: float | None) -> str:
    """What a rule adds is shown as that, not as a negative saving."""
    if number is None:
        return "-"
    size = _duration(abs(number)) if key in _TIMES else f"{abs(number):,.0f}"
    return f"{size} more" if number < 0 else size


def _gains(total: Figures) -> Iterator[str]:
    calls = "failing call" if "failing_calls" in total else "call"
    nouns = {"runs": "failed run", "steps": "failed step", "calls": calls, "tokens": "token"}
    for key, noun in nouns.items():
        if total.get(key, 0) > 0:
            yield counted(round(total[key]), noun)
    if total.get("seconds", 0) > 0:
        yield f"{_duration(total['seconds'])} of steps' time"


def _costs(total: Figures) -> Iterator[str]:
    if held := total.get("calls_held_back"):
        probes = ", and made others as probes and retries" if total["calls"] < held else ""
        failing = counted(round(total["failing_calls"]), "failing call")
        yield f"It would have held back {held:,} of {failing}{probes}."
    costs = [f"{_duration(wait)} of waiting"] if (wait := total.get("waiting_seconds")) else []
    if total["calls"] < 0:
        costs.append(counted(round(-total["calls"]), "more failing call"))
    if lost := total.get("steps_lost"):
        costs.append(f"{counted(round(lost), 'step')} that succeeded in the log")
    if costs:
        yield f"The cost, over all runs: {_joined(costs)}."
    if delayed := total.get("successes_delayed"):
        wait = total["successes_waiting_seconds"]
        calls = counted(round(delayed), "call")
        yield f"Of the waiting, {_duration(wait)} falls on {calls} that succeeded in the log."


def _doubts(total: Figures) -> Iterator[str]:
    nouns = {"runs": "run", "steps": "step", "calls": "call"}
    if unknown := [
        counted(round(number), noun)
        for key, noun in nouns.items()
        if (number := total.get(f"{key}_of_unknown_effect"))
    ]:
        yield f"Resting on steps of unknown effect, and unsafe if those write: {_joined(unknown)}."
    if alone := total.get("steps_failed_alone"):
        steps = counted(round(alone), "rescued step")
        yield f"{steps} failed among successes, and would fail again if the input was at fault."


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
