"""Reflection: which bullets helped or harmed, and which memories should not have come up."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import sqrt

from habitus.memory.recall.bullets import compose
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.evolve.cases import NOTHING, Case, score
from habitus.memory.recall.evolve.generation import shared_labels
from habitus.memory.recall.words import spellings
from habitus.schemas.recall import Bullet, Effect

_LEADING = 3  # an outcome is put down to the first few memories, not to the whole list
_SUSPICIOUS = 3.0  # standard deviations
_MOST_FILTERS, _MOST_BLAMED = 10, 40


def blame_by_outcome(learning: Sequence[Case], every: Sequence[Case]) -> None:
    """Name a memory in the cases that name none, if recalls that it leads go badly far more often
    than this user's others. It is unwanted where they went badly, and wanted where they did not.
    """
    rated = [case for case in learning if case.went_well is not None]
    usual = sum(not case.went_well for case in rated) / max(1, len(rated))
    led = Counter(row for case in rated for row in case.served[:_LEADING])
    bad = Counter(row for case in rated if not case.went_well for row in case.served[:_LEADING])
    suspects = {
        row
        for row, n in bad.items()
        if n - led[row] * usual
        > _SUSPICIOUS * sqrt(led[row] * usual * (1 - usual)) * _rest(led[row], len(rated)) + NOTHING
    } - {row for case in learning for row in case.wanted}
    for case in every:
        if not case.judged and case.went_well is not None:
            named = [row for row in case.served[:_LEADING] if row in suspects][:1]
            case.wanted, case.unwanted = (named, []) if case.went_well else ([], named)


def _rest(drawn: int, total: int) -> float:
    """A sample that is most of the whole cannot stray as far from the whole's rate."""
    return sqrt(1 - drawn / total)


def find_mistakes(
    corpus: Corpus, cases: Sequence[Case], proposed: Sequence[Bullet]
) -> list[Bullet]:
    """Filters that would have prevented harm at least twice, and never have hidden what was needed.

    Of two that prevent as much harm, the one that hides fewer memories wins.
    """
    harmed = [case for case in cases if case.unwanted]
    prevented = {
        bullet: harms
        for bullet in dict.fromkeys([*_filters(corpus, harmed), *proposed])
        if len(harms := _hidden(bullet, harmed, "unwanted")) >= 2
        and is_safe(bullet, cases)
        and _hides_mostly_harm(bullet, harmed[0], harms)
    }
    chosen: list[Bullet] = []
    while prevented and len(chosen) < _MOST_FILTERS:
        chosen.append(max(prevented, key=lambda b: (len(prevented[b]), -_reach(b, harmed[0]))))
        done = prevented[chosen[-1]]
        prevented = {b: left for b, harms in prevented.items() if len(left := harms - done) >= 2}
    return chosen


def is_safe(bullet: Bullet, cases: Sequence[Case]) -> bool:
    return not _hidden(bullet, [case for case in cases if case.wanted], "wanted")


def tagged(bullet: Bullet, playbook: Sequence[Bullet], cases: Sequence[Case]) -> Bullet:
    """Count each recall once for or against a bullet: by playing it again without the bullet if
    feedback named memories, and else by its outcome, if the bullet had a hand in it.
    """
    others, votes = [other for other in playbook if other is not bullet], Counter[bool]()
    for case in cases:
        if bullet.id and case.recall.reflected:
            continue
        if case.judged and bullet.effect is not None:
            if case.search.holds(bullet.when or ()):
                gain = score(case, playbook) - score(case, others)
                votes[gain > 0] += abs(gain) > NOTHING
        elif case.went_well is not None and bullet.id in case.recall.bullets:
            votes[case.went_well] += 1
    counts = {"helpful": bullet.helpful + votes[True], "harmful": bullet.harmful + votes[False]}
    return bullet.model_copy(update=counts)


def _filters(corpus: Corpus, harmed: Sequence[Case]) -> Iterator[Bullet]:
    blamed: dict[tuple[str, str], list[Case]] = {}
    for case in harmed:
        for memory in (corpus.memories[row] for row in case.unwanted[:20]):
            about = [("memory", memory.id), ("role", memory.role), ("speaker", memory.speaker)]
            about += [("label", f"{name}={value}") for name, value in memory.labels.items()]
            about += [("term", word) for word in list(spellings(memory.text).values())[:100]]
            for target, value in about:
                if value and (target == "memory" or len(value) <= 200):
                    blamed.setdefault((target, value), []).append(case)
    repeated = [item for item in blamed.items() if len(item[1]) >= 2]
    repeated.sort(key=lambda item: (item[0][0] != "memory", -len(item[1])))
    memories = sum(target == "memory" for (target, _), _ in repeated)
    for (target, value), cases in [
        *repeated[:memories][:_MOST_BLAMED],
        *repeated[memories:][:_MOST_BLAMED],
    ]:
        effect = Effect(kind="filter", target=target, value=value)
        yield compose(shared_labels(cases), effect)


def _hidden(bullet: Bullet, cases: Sequence[Case], which: str) -> set[tuple[int, int]]:
    """(recall, row) for each of the cases' wanted or unwanted memories that a filter hides."""
    firing = [case for case in cases if case.search.holds(bullet.when or ())]
    if bullet.effect is None or not firing:
        return set()
    hides = firing[0].search.acted_on(bullet)
    return {(c.recall.number, row) for c in firing for row in getattr(c, which) if hides[row]}


def _reach(bullet: Bullet, case: Case) -> float:
    return float(case.search.acted_on(bullet).sum())


def _hides_mostly_harm(bullet: Bullet, case: Case, harms: set[tuple[int, int]]) -> bool:
    """A filter goes beyond one memory only if several did harm: a third of all that it hides."""
    reach, culprits = _reach(bullet, case), len({row for _, row in harms})
    return reach == 1 or (culprits >= 2 and culprits >= reach / 3)
