"""What a cache would have made of a log's repeated calls."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

from habitus.memory.rules.types import CacheResult
from habitus.schemas.policy import Policy
from habitus.schemas.times import SECOND
from habitus.service.importers.sparing.calls import Call
from habitus.service.importers.sparing.savings import (
    Estimate,
    Figures,
    Saving,
    cannot_tell,
    if_valid,
    most_first,
    rule_for,
)

_TTL_SECONDS = round(CacheResult().ttl_seconds)
_Key = tuple[str, str | None]


def caching(calls: list[Call], policy: Policy, is_anonymous: bool) -> Estimate:
    by_step: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls:
        by_step[call.step.name].append(call)
    if not any(call.step.digest for call in calls):
        return cannot_tell("the log does not have the calls' arguments")
    savings, spared = [], []
    left: Counter[str] = Counter()
    for name, own in by_step.items():
        hits = list(_hits(own, is_anonymous))
        if not (sound := [call for call, _ in hits if call.error is None]):
            continue
        # A rule answers for all calls of its step, so one bad answer rules the step out.
        effects = {call.step.effect for call in own}
        if effects - {"read", None} or (None in effects and policy.unknown_effect == "write"):
            left["of a step that writes"] += len(sound)
        elif any(_is_stale(call, source) for call, source in hits):
            left["of a step whose answer to the same arguments changed"] += len(sound)
        else:
            action = {"type": "cache", "params": {"ttl_seconds": _TTL_SECONDS}}
            rule = if_valid(rule_for(name, False, CacheResult.NAME, action))
            savings.append(Saving(name, _figures(sound), rule))
            spared += sound
    return Estimate(
        why_none=None if savings else "no call that is safe to cache was repeated in time",
        total=_figures(spared) if savings else {},
        savings=most_first(savings),
        not_counted=dict(left.most_common()),
        assumptions=list(_assumptions(spared, is_anonymous)),
    )


def _hits(calls: list[Call], is_anonymous: bool) -> Iterator[tuple[Call, Call]]:
    """Each call that the cache would answer, with the one that filled it. A hit renews nothing."""
    running: list[tuple[int, int, _Key, Call]] = []
    stored: dict[_Key, Call] = {}
    for place, call in enumerate(calls):
        while running and running[0][0] <= call.start:
            _, _, key, ended = heapq.heappop(running)
            stored[key] = ended
        if call.step.digest is None:
            continue
        case = call.case
        key = (case.user if call.is_timed and not is_anonymous else case.id, call.step.digest)
        if (source := stored.get(key)) and call.start - source.end < _TTL_SECONDS * SECOND:
            yield call, source
        elif call.error is None:
            heapq.heappush(running, (call.end, place, key, call))


def _is_stale(call: Call, source: Call) -> bool:
    """A refusal is another answer too: what was there is gone, or was done already."""
    if call.error:
        return not call.attempts[-1].met_trouble
    return None not in (call.result, source.result) and call.result != source.result


def _figures(hits: list[Call]) -> Figures:
    attempts = [attempt for call in hits for attempt in call.attempts]
    figures: Figures = {"calls": len(attempts)}
    figures["calls_of_unknown_effect"] = sum(len(c.attempts) for c in hits if not c.step.effect)
    if any(call.end > call.start for call in hits):
        figures["seconds"] = round(sum(call.end - call.start for call in hits) / SECOND, 1)
    if any(attempt.tokens for attempt in attempts):
        figures["tokens"] = sum(attempt.tokens or 0 for attempt in attempts)
    return figures


def _assumptions(hits: list[Call], is_anonymous: bool) -> Iterator[str]:
    if any(call.is_timed for call in hits):
        whose = "run, since no user is known," if is_anonymous else "user"
        yield (
            f"A cache spares a call if the same {whose} had completed it with the same arguments "
            f"in the {_TTL_SECONDS} s before."
        )
    timed = [call for call in hits if call.is_timed and not is_anonymous]
    if len({call.case.user for call in timed}) == 1 and len({call.case.id for call in timed}) > 1:
        yield "The repeats are all one user's. Each user has a cache, so more users would hit less."
    if not all(call.is_timed for call in hits):
        yield (
            "With no times, only repeats within a run count, and a run is taken to last under "
            f"{_TTL_SECONDS} s."
        )
    if any(call.result is None for call in hits):
        yield "The log does not have the results, so an earlier one is taken to be as good."
    if any(call.step.effect is None for call in hits):
        yield "A cache takes a step of unknown effect for a read. Save none for one that writes."
