"""What a remembered juncture can have in common with the one that is asked about."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import xor
from typing import NamedTuple, TypeVar

from habitus.memory.guidance.bitsets import Bits, latest, lowest
from habitus.memory.guidance.columns import Range
from habitus.memory.guidance.examples import Course
from habitus.memory.guidance.junctures import (
    EARLIER_STEPS,
    END,
    MOST_TIMES,
    After,
    Cell,
    Followers,
    Junctures,
    mark,
)
from habitus.memory.guidance.tallies import ABSENT
from habitus.memory.uows import Attributes

# Some junctures' shares are drawn toward those of a wider set, as by so many more junctures.
PRIOR = 3
_RECENT = 500
_JUDGED_ON = 1000  # the latest junctures, on which a trait must tell
_TELLING = 2.0  # how much better it must predict them, in nats
_FEW, _MOST_STEPS_TRIED, _MOST_STEPS_TAKEN = 5, 24, 2

T = TypeVar("T")
ByNext = Mapping[int, int]  # how many of some junctures went on to each step


class Comparable(NamedTuple):
    """The junctures that are compared: those of `rows` that are `kept`."""

    rows: After
    kept: Bits
    followers: Followers

    def having(self, cell: int, code: int) -> Bits:
        return self.rows.slices(cell).equal(code, self.kept)


def shared_traits(
    junctures: Junctures, these: Comparable, names: list[str], course: Course, actor_id: str
) -> Iterator[Bits]:
    """For each trait of the UOW that has done these steps, which of the junctures share it."""
    judge = _Judge(these)
    if names:
        yield from _of_steps(junctures, these, names, judge)
    # One who has done the last step is compared with those who had, and one who takes over with
    # those who did the next.
    goes_on = bool(names) and course.steps[len(names) - 1].actor_id == actor_id
    actor = junctures.actor_codes.get(actor_id, ABSENT)
    yield (same := these.having(Cell.LAST_ACTOR if goes_on else Cell.NEXT_ACTOR, actor))
    counts = these.followers.counts
    shares = _shares(counts(these.kept))
    # An actor's own way counts twice where it differs from others' at all.
    if same.bit_count() > 1 and same != these.kept and _gain(counts(same), shares) > 0:
        yield same
    recent = latest(these.kept, _RECENT)
    if recent != these.kept and _gain(counts(recent), shares) > _TELLING:
        yield recent
    if judge.can_tell and (facts := course.facts()):
        for runs in _of_facts(junctures, these.rows, facts, judge):
            yield these.rows.of_runs(runs)


class _Judge:
    """Says which traits tell, by the latest of the junctures."""

    def __init__(self, these: Comparable) -> None:
        self.judged = latest(these.kept, _JUDGED_ON)
        self._start = lowest(self.judged)  # shorter sets are quicker to count
        self._followers = these.followers.since(self._start)
        self._shares = _shares(self.counts(self.judged))
        self.can_tell = len(self._shares) > 1

    def counts(self, trait: Bits) -> ByNext:
        return self._followers.counts((trait & self.judged) >> self._start)

    def telling(self, traits: Sequence[tuple[T, ByNext]]) -> list[T]:
        """The most unanimous first."""
        found = [one for one in traits if _gain(one[1], self._shares) > _TELLING]
        if len(found) > 1:
            found.sort(key=lambda one: self._entropy(one[1]))
        return [trait for trait, _ in found]

    def _entropy(self, counts: ByNext) -> float:
        total = sum(counts.values()) + PRIOR
        own = [(counts.get(code, 0) + PRIOR * s) / total for code, s in self._shares.items()]
        return round(-math.fsum([share * math.log(share) for share in own]), 9)


def _of_steps(
    junctures: Junctures, these: Comparable, names: list[str], judge: _Judge
) -> Iterator[Bits]:
    earlier = [junctures.step_codes.get(name, ABSENT) for name in names[-2::-1][:EARLIER_STEPS]]
    same = these.kept
    for back, code in enumerate([*earlier, *[END] * EARLIER_STEPS][:EARLIER_STEPS]):
        yield (same := same and these.rows.slices(Cell.EARLIER + back).equal(code, same))
    yield these.having(Cell.TIMES, min(names.count(names[-1]), MOST_TIMES))
    done = set(names)
    same = these.having(Cell.DONE, junctures.set_codes.get(reduce(xor, map(mark, done)), ABSENT))
    yield same
    if same.bit_count() < _FEW and judge.can_tell:  # so it matters which steps make the difference
        each = []
        for step in junctures.commonest(junctures.steps, junctures.kept(), _FEW, _MOST_STEPS_TRIED):
            having = these.rows.having_done(junctures.steps[step])
            same = these.kept & (having if step in done else ~having)
            each.append((same, judge.counts(same)))
        yield from judge.telling(each)[:_MOST_STEPS_TAKEN]


def _of_facts(
    junctures: Junctures, rows: After, facts: Attributes, judge: _Judge
) -> Iterator[Bits]:
    """For each field that tells, the runs with the same label, or with a number that is near or on
    the same side."""
    for field, value in facts.items():
        if isinstance(value, bool | str):
            labels, code = junctures.labels.get(field), junctures.label_codes.get(value)
            if labels and code is not None:
                sample = junctures.sample(rows, labels, judge.judged)
                if judge.telling([(code, sample.counts(Range(code)))]):
                    yield labels.slices().equal(code, junctures.kept())
        elif numbers := junctures.numbers.get(field):
            sample = junctures.sample(rows, numbers, judge.judged)
            ranges = [Range(value), Range(value, up=math.inf), Range(value, down=math.inf)]
            if (near := _near(sample.values, value)) is not None:
                ranges.append(Range(value, near, near))
            for best in judge.telling([(one, sample.counts(one)) for one in ranges])[:1]:
                yield numbers.inside(best, junctures.kept())


def _near(ordered: Sequence[float], value: float) -> float | None:
    """The distance within which the nearest eighth of them lie."""
    if (count := max(2 * _FEW, len(ordered) // 8)) >= len(ordered):
        return None
    # They are a stretch: the first whose lowest is no farther than the number after its highest.
    start = bisect_left(
        range(len(ordered) - count - 1),
        True,
        key=lambda at: value - ordered[at] <= ordered[at + count + 1] - value,
    )
    return max(value - ordered[start], ordered[start + count] - value)


def _shares(counts: ByNext) -> dict[int, float]:
    total = sum(counts.values())
    return {code: count / total for code, count in counts.items()}


def _gain(counts: ByNext, shares: dict[int, float]) -> float:
    """How much likelier some junctures are by their own shares than by these, with each juncture
    left out of its own prediction."""
    total = sum(counts.values()) - 1 + PRIOR
    gains = [
        count * math.log((count - 1 + PRIOR * shares[code]) / total / shares[code])
        for code, count in counts.items()
        if count
    ]
    return round(math.fsum(gains), 9)
