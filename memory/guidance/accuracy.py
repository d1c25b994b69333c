"""How often the first of `next` would have been right on the later runs, beside a baseline."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from habitus.memory.guidance.examples import Course, Example
from habitus.memory.guidance.junctures import Junctures
from habitus.memory.guidance.prediction import Asker, next_steps

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Accuracy:
    """The later `runs` have so many `steps` after their first, and `scored` of those were tried.

    The rates are None if none was.
    """

    runs: int
    steps: int
    scored: int
    hits: int
    baseline_hits: int
    rate: float | None
    baseline_rate: float | None


def accuracy(
    examples: Sequence[Example], window: int | None = None, most: int | None = None
) -> Accuracy:
    """Each run of the last three tenths is predicted from the latest `window` runs before it.

    At `most` so many steps are scored, spread evenly.
    """
    first_later = len(examples) * 7 // 10
    steps = sum(max(0, len(one.course.steps) - 1) for one in examples[first_later:])
    sample, numbers = _sample(steps, most), count()
    past = _Past(examples, window or len(examples))
    scored = hits = baseline_hits = 0
    for run in range(first_later, len(examples)):
        example = examples[run]
        for place, step in enumerate(example.course.steps[1:], 1):
            if next(numbers) in sample:
                past.reach(run)
                scored += 1
                hits += past.likeliest(example, place) == step.name
                baseline_hits += past.commonest(example.course.steps[place - 1].name) == step.name
    rates = [round(some / scored, 3) if scored else None for some in (hits, baseline_hits)]
    return Accuracy(len(examples) - first_later, steps, scored, hits, baseline_hits, *rates)


def _sample(total: int, most: int | None) -> Container[int]:
    """One of each of `most` equal stretches, at a varying place: a fixed stride would meet the
    same step of every run, where runs are of one length."""
    if most is None or total <= most:
        return range(total)
    edges = [number * total // most for number in range(most + 1)] if most else []
    return {
        low + int(number * _GOLDEN % 1 * (high - low))
        for number, (low, high) in enumerate(pairwise(edges))
    }


class _Past:
    """What the predictor and the baseline have learned from the runs before some run."""

    _first: int  # the run that is number 0 in the junctures
    _oldest: int  # that is still kept
    _end: int

    def __init__(self, examples: Sequence[Example], window: int) -> None:
        self._examples, self._window = examples, window
        self._start_at(0)

    def reach(self, run: int) -> None:
        oldest = max(0, run - self._window)
        if oldest >= self._end or oldest - self._first > self._window:
            self._start_at(oldest)  # removed runs still take room and time
        for example in self._examples[self._end : run]:
            self._junctures.add(example)
            self._count(example, 1)
        for gone in range(self._oldest, oldest):
            self._junctures.remove(gone - self._first)
            self._count(self._examples[gone], -1)
        self._oldest, self._end = oldest, run

    def likeliest(self, example: Example, place: int) -> str | None:
        whole = example.course
        answers = {at: answer for at, answer in whole.approvals.items() if at < place}
        so_far = Course(whole.steps[:place], answers, whole.attributes)
        asker = Asker(example.user_id, so_far.steps[-1].actor_id)
        found = next_steps(self._junctures, so_far, asker)
        return found[0].step if found else None

    def commonest(self, after: str) -> str | None:
        followers = +self._followers[after]
        return min(followers, key=lambda name: (-followers[name], name), default=None)

    def _start_at(self, run: int) -> None:
        self._junctures = Junctures()
        self._followers: dict[str, Counter[str]] = defaultdict(Counter)
        self._first = self._oldest = self._end = run

    def _count(self, example: Example, change: int) -> None:
        for last, step in pairwise(example.course.steps):
            self._followers[last.name][step.name] += change
