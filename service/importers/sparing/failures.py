"""What protection or retries would have made of a log's failures."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import re2

from habitus.memory.fleet.outcomes import outcome_of
from habitus.memory.rules.case import FAILED
from habitus.memory.rules.case import Case as RuleCase
from habitus.memory.rules.learn import LEARNED_BACKOFF
from habitus.memory.rules.types import AutoRetry, ProtectDependency
from habitus.schemas.envelope import Json
from habitus.schemas.policy import Policy
from habitus.schemas.times import SECOND
from habitus.service.importers.sparing.calls import Attempt, Call, causes
from habitus.service.importers.sparing.evidence import SILENCE, Evidence
from habitus.service.importers.sparing.replay import Fate, replay
from habitus.service.importers.sparing.savings import (
    Estimate,
    Figures,
    Saving,
    cannot_tell,
    if_valid,
    most_first,
    rule_for,
)

_MOST_CODES = 12
_PLAIN_CODE = re.compile(r"(?!.*\d{4})[\w. -]{1,60}", re.ASCII)  # no message in the wrong field
_UNTIMED = "the log does not say when its calls were made"


class Failures:
    """The calls of a log that has times, by dependency."""

    def __init__(self, calls: list[Call], policy: Policy) -> None:
        self._calls, self._policy = [call for call in calls if call.is_timed], policy
        self._causes = causes(calls)
        self._has_endings = any(call.case.status for call in calls)
        groups: defaultdict[str, list[Call]] = defaultdict(list)
        for call in self._calls:
            groups[call.dependency].append(call)
        self._troubled = {
            name: (own, Evidence(own))
            for name, own in groups.items()
            if any(call.met_trouble for call in own)
        }

    def protection(self) -> Estimate:
        return self._estimate(_protection, holds=True)

    def retries(self) -> Estimate:
        return self._estimate(_retry, holds=False)

    def _estimate(self, rule_of: Callable[[list[Call]], Json], *, holds: bool) -> Estimate:
        if not self._calls:
            return cannot_tell(_UNTIMED)
        if not any(attempt.error for call in self._calls for attempt in call.attempts):
            return Estimate(why_none="no call failed")
        if not any(one.error and one.error.code for call in self._calls for one in call.attempts):
            return cannot_tell("no failure has a code that says whether to try again")
        savings, fates = [], []
        for name, (calls, evidence) in self._troubled.items():
            rule = rule_of(calls)
            own = replay(calls, evidence, rule, self._policy)
            figures = self._figures(own, holds)
            if figures["steps"] > figures["steps_lost"] or (
                not figures["steps_lost"] and max(figures["calls"], figures.get("seconds", 0)) >= 1
            ):
                savings.append(Saving(name, figures, if_valid(rule)))
                fates += own
        rescued = _rescued(fates)
        left = Counter(self._why_left(c) for c in self._calls if c.error and c not in rescued)
        return Estimate(
            why_none=None if savings else "no failure was one that it would have got past",
            total=self._figures(fates, holds) if savings else {},
            savings=most_first(savings),
            not_counted=dict(left.most_common()),
            assumptions=list(self._assumptions(fates, holds)) if savings else [],
        )

    def _figures(self, fates: list[Fate], holds: bool) -> Figures:
        rescued = _rescued(fates)
        lost = [fate.call for fate in fates if fate.has_failed and not fate.call.error]
        unknown = {call for call in rescued if call.step.effect is None}
        logged = [one for fate in fates for one in _failed(fate.call.attempts)]
        figures: Figures = {"steps": len(rescued), "steps_lost": len(lost)}
        figures["steps_of_unknown_effect"] = len(unknown)
        figures["steps_failed_alone"] = sum(
            self._troubled[call.dependency][1].failed_alone(call) for call in rescued
        )
        if self._has_endings:
            runs = [
                cause
                for name in {call.case.name for call in rescued}
                if (cause := self._causes.get(name)) and cause <= rescued
            ]
            figures["runs"] = len(runs) - len({call.case.name for call in lost})
            figures["runs_of_unknown_effect"] = sum(not unknown.isdisjoint(one) for one in runs)
        figures["failing_calls"] = len(logged)
        figures["calls"] = sum(_spared(fate, lambda _: 1) for fate in fates)
        if any(one.end > one.start for fate in fates for one in fate.call.attempts):
            figures["seconds"] = _seconds(sum(map(_time_spared, fates)))
        if any(one.tokens for one in logged):
            figures["tokens"] = sum(_spared(fate, lambda one: one.tokens or 0) for fate in fates)
        figures["waiting_seconds"] = _seconds(sum(fate.waited for fate in fates))
        if holds:
            held = [fate for fate in fates if fate.was_held]
            sound = [fate for fate in held if fate.waited and not _failed(fate.call.attempts)]
            figures["calls_held_back"] = sum(max(_spared(fate, lambda _: 1), 0) for fate in held)
            figures["successes_delayed"] = len(sound)
            figures["successes_waiting_seconds"] = _seconds(sum(fate.waited for fate in sound))
        return figures

    def _why_left(self, call: Call) -> str:
        error = call.error
        assert error is not None
        if error.permanent or outcome_of(error) == "answered":
            return "refused or failed for good"
        if not call.attempts[-1].met_trouble:
            return "with an error that is not known to be the dependency's"
        is_write = (call.step.effect or self._policy.unknown_effect) == "write"
        if RuleCase(FAILED, "", "", 0, error=error, is_write=is_write).may_have_written:
            return "that may have written"
        return "not seen to work again within the rule's reach"

    def _assumptions(self, fates: list[Fate], holds: bool) -> Iterator[str]:
        yield (
            "A call that is made later goes as the dependency's latest call in the log went, so it "
            "is rescued only once the log shows a success. After a 429 no more calls get through "
            f"than did. After {SILENCE // SECOND // 60} minutes with no call, nothing is counted."
        )
        yield (
            "A failure is not due to the call's own input, unless it is a 500 among successes, or "
            "stayed while other calls succeeded."
        )
        yield (
            "A run is spared if it ended at failures that are all rescued. The steps that it never "
            "came to might have failed too."
        )
        if holds:
            yield (
                "Runs can wait for as long as they are held, and the dependency takes the backlog "
                "at the pace that habitus finds."
            )
        if any(one.error and one.error.code == "429" for f in fates for one in f.call.attempts):
            yield (
                "The log does not show how much a rate limit would have let through, so there the "
                "gains are likely to be larger, and the waiting far shorter."
            )
        if holds and any(fate.call.step.plugin is None for fate in fates):
            yield (
                "A step that names no dependency is taken for one of its own. It is protected only "
                "if its engine sends a plugin."
            )
        if any(call.step.effect is None for call in _rescued(fates)):
            kind = self._policy.unknown_effect
            yield f"A step of unknown effect counts as {kind}, as by HABITUS_UNKNOWN_EFFECT."


def _protection(calls: list[Call]) -> Json:
    return _rule(calls, ProtectDependency.NAME, {"type": "protect"})


def _retry(calls: list[Call]) -> Json:
    """As habitus would learn it."""
    action = {"type": "retry", "params": dict(LEARNED_BACKOFF)}
    return _rule(calls, AutoRetry.NAME, action, error_pattern=_codes(calls))


def _rule(calls: list[Call], rule_type: str, action: Json, **trigger: str) -> Json:
    is_plugin = any(call.step.name != call.dependency for call in calls)
    return rule_for(calls[0].dependency, is_plugin, rule_type, action, **trigger)


def _codes(calls: list[Call]) -> str:
    """An error pattern for the commonest codes of the dependency's own trouble."""
    codes = Counter(
        one.error.code
        for call in calls
        for one in call.attempts
        if one.met_trouble and one.error and one.error.code
    )
    plain = [code for code, _ in codes.most_common() if _PLAIN_CODE.fullmatch(code)]
    return "|".join(sorted(map(re2.escape, plain[:_MOST_CODES]))) or "503"


def _rescued(fates: list[Fate]) -> set[Call]:
    return {fate.call for fate in fates if fate.call.error and not fate.has_failed}


def _failed(attempts: list[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.error]


def _spared(fate: Fate, cost: Callable[[Attempt], float]) -> float:
    """What its failing attempts cost in the log, less what they cost under the rule."""
    spared = sum(map(cost, _failed(fate.call.attempts))) - sum(map(cost, _failed(fate.attempts)))
    return min(spared, 0) if fate.is_open else spared


def _time_spared(fate: Fate) -> float:
    """In failing attempts, and between those of the engine's own. The rule's waits stand apart."""
    call = fate.call
    idled = call.end - call.start - sum(one.end - one.start for one in call.attempts)
    sooner = 0 if fate.is_open or fate.has_failed else idled - fate.idled
    return _spared(fate, lambda one: one.end - one.start) + sooner


def _seconds(milliseconds: float) -> float:
    return round(milliseconds / SECOND, 1)
