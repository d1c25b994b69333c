"""What a remembered juncture can have in common with the one that is asked about."""

from collections.abc import Iterator
from functools import reduce
from operator import xor

import numpy as np

from habitus.memory.guidance.examples import Course
from habitus.memory.guidance.junctures import (
    EARLIER_STEPS,
    END,
    MOST_TIMES,
    Column,
    Junctures,
    mark,
)
from habitus.memory.guidance.tallies import ABSENT, Mask, Numbers
from habitus.memory.uows import Attributes

# Some junctures' shares are drawn toward those of a wider set, as by so many more junctures.
PRIOR = 3
_RECENT = 500
_JUDGED_ON = 1000  # the latest junctures, on which a trait must tell
_TELLING = 2.0  # how much better it must predict them, in nats
_FEW, _MOST_STEPS_TRIED, _MOST_STEPS_TAKEN = 5, 24, 2
_COMPARISONS = (np.equal, np.greater_equal, np.less_equal)


def shared_traits(
    junctures: Junctures, rows: Numbers, names: list[str], course: Course, actor_id: str
) -> Iterator[Mask]:
    """For each trait of the UOW that has done these steps, which of the junctures share it."""
    if names:
        yield from _of_steps(junctures, rows, names)
    # One who has done the last step is compared with those who had, and one who takes over with
    # those who did the next.
    goes_on = bool(names) and course.steps[len(names) - 1].actor_id == actor_id
    actors = rows[Column.LAST_ACTOR if goes_on else Column.NEXT_ACTOR]
    yield (same := actors == junctures.actor_codes.get(actor_id, ABSENT))
    followers = rows[Column.NEXT]
    every = np.bincount(followers)

    def gain(some: Numbers) -> float:
        counts = np.bincount(some, minlength=len(every))[every > 0]
        return float(_gains(counts[None], every[every > 0] / len(followers))[0])

    # An actor's own way counts twice where it differs from others' at all.
    if 1 < np.count_nonzero(same) < len(same) and gain(followers.compress(same)) > 0:
        yield same
    if len(followers) > _RECENT and gain(followers[-_RECENT:]) > _TELLING:
        is_recent = np.zeros(len(followers), bool)
        is_recent[-_RECENT:] = True
        yield is_recent
    yield from _of_facts(junctures, rows, course.facts())


def _of_steps(junctures: Junctures, rows: Numbers, names: list[str]) -> Iterator[Mask]:
    earlier = [junctures.step_codes.get(name, ABSENT) for name in names[-2::-1][:EARLIER_STEPS]]
    same = np.ones(rows.shape[1], bool)
    for back, code in enumerate([*earlier, *[END] * EARLIER_STEPS][:EARLIER_STEPS]):
        yield (same := same & (rows[Column.EARLIER + back] == code))
    yield rows[Column.TIMES] == min(names.count(names[-1]), MOST_TIMES)
    done = set(names)
    same = rows[Column.DONE] == junctures.set_codes.get(reduce(xor, map(mark, done)), ABSENT)
    yield same
    if np.count_nonzero(same) < _FEW:  # so it matters which steps make the difference
        runs, places = rows[Column.RUN].astype(np.intp), rows[Column.PLACE]
        steps = junctures.commonest(junctures.steps, junctures.kept(), _FEW, _MOST_STEPS_TRIED)
        each = [
            (junctures.first_places(step).take(runs) < places) == (step in done) for step in steps
        ]
        for place in _telling(rows, [trait[-_JUDGED_ON:] for trait in each])[:_MOST_STEPS_TAKEN]:
            yield each[place]


def _of_facts(junctures: Junctures, rows: Numbers, facts: Attributes) -> Iterator[Mask]:
    """For each field that tells: the same label, or a number that is near or on the same side."""
    tests: list[tuple[str, Numbers, np.ufunc, float]] = []
    judged: list[Mask] = []
    latest = rows[Column.RUN, -_JUDGED_ON:].astype(np.intp)
    for field, value in facts.items():
        if isinstance(value, bool | str):
            code = junctures.label_codes.get(value, ABSENT)
            tests.append((field, column := junctures.label(field), np.equal, code))
            judged.append(column.take(latest) == code)
        else:
            numbers = (column := junctures.number(field)).take(latest)
            tests += [(field, column, compare, value) for compare in _COMPARISONS]
            judged += [compare(numbers, value) for compare in _COMPARISONS]
            if (near := _near(numbers, value)) is not None:
                tests.append((field, np.abs(column - value), np.less_equal, near))
                judged.append(np.abs(numbers - value) <= near)
    best = {tests[place][0]: tests[place] for place in reversed(_telling(rows, judged))}
    for _, column, compare, wanted in best.values():
        yield compare(column, wanted).take(rows[Column.RUN])


def _near(numbers: Numbers, value: float) -> float | None:
    """The distance within which the nearest eighth of them lie."""
    distances = np.abs(numbers[~np.isnan(numbers)] - value)
    if (count := max(2 * _FEW, len(distances) // 8)) >= len(distances):
        return None
    return float(np.partition(distances, count)[count])


def _telling(rows: Numbers, traits: list[Mask]) -> list[int]:
    """Which of these traits of the latest junctures tell, the most unanimous first."""
    followers = rows[Column.NEXT, -_JUDGED_ON:]
    if not traits or len(present := np.bincount(followers).nonzero()[0]) < 2:
        return []
    went = (followers == present[:, None]).astype(np.float32)  # in which such counts are exact
    shares = went.sum(axis=1, dtype=float) / len(followers)
    counts = (np.array(traits, np.float32) @ went.T).astype(float)
    if not len(telling := (_gains(counts, shares) > _TELLING).nonzero()[0]):
        return []
    own = counts[telling] + PRIOR * shares
    own /= own.sum(axis=1, keepdims=True)
    entropies = -(own * np.log(own)).sum(axis=1).round(9)
    return list(telling[entropies.argsort(kind="stable")])


def _gains(counts: Numbers, shares: Numbers) -> Numbers:
    """For each row of counts: how much likelier its junctures are by its own shares than by these,
    with each juncture left out of its own prediction."""
    totals = counts.sum(axis=1, keepdims=True)
    own = (np.maximum(counts - 1, 0) + PRIOR * shares) / (np.maximum(totals - 1, 0) + PRIOR)
    return np.asarray((counts * np.log(own / shares)).sum(axis=1).round(9))
