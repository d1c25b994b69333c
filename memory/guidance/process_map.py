"""A workflow's runs counted by step, and by hand-over from one step to the next."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from habitus.memory.guidance.examples import Example

MOST_STEPS, MOST_HAND_OVERS = 200, 1000


@dataclass(frozen=True)
class Step:
    """It was done so many `times` in so many `runs`, of which `failed_runs` ended as failed.

    `failures` and `rejections` are of the step itself.
    """

    name: str
    runs: int
    times: int
    failures: int
    rejections: int
    failed_runs: int
    failure_rate: float


@dataclass(frozen=True)
class HandOver:
    """`source` is None for the start of a run, and `target` for its end."""

    source: str | None
    target: str | None
    count: int
    runs: int
    failed_runs: int
    failure_rate: float


@dataclass(frozen=True)
class ProcessMap:
    """It lists the commonest steps and hand-overs, commonest first, and counts the others."""

    runs: int
    completed: int
    failed: int
    steps: list[Step]
    hand_overs: list[HandOver]
    steps_left_out: int
    hand_overs_left_out: int


@dataclass(slots=True)
class _Count:
    times: int = 0
    runs: int = 0
    failed_runs: int = 0
    failures: int = 0
    rejections: int = 0
    last_run: int = 0

    def add(self, run: int, has_failed: bool) -> None:
        self.times += 1
        if run != self.last_run:
            self.last_run = run
            self.runs += 1
            self.failed_runs += has_failed

    def failure_rate(self) -> float:
        return round(self.failed_runs / self.runs, 3)


_Pair = tuple[str | None, str | None]


def process_map(examples: Iterable[Example]) -> ProcessMap:
    steps: dict[str, _Count] = defaultdict(_Count)
    pairs: dict[_Pair, _Count] = defaultdict(_Count)
    runs = completed = failed = 0
    for example in examples:
        course, has_failed = example.course, example.status == "FAILED"
        runs += 1
        completed += example.status == "COMPLETED"
        failed += has_failed
        names = [step.name for step in course.steps]
        for place, name in enumerate(names):
            count, ending = steps[name], course.ending(place)
            count.add(runs, has_failed)
            count.failures += ending == "failed"
            count.rejections += ending == "rejected"
        for pair in pairwise([None, *names, None]):
            pairs[pair].add(runs, has_failed)

    listed = sorted(steps, key=lambda name: (-steps[name].runs, name))[:MOST_STEPS]
    known = {None, *listed}
    between = sorted(
        filter(known.issuperset, pairs),
        key=lambda pair: (-pairs[pair].times, pair[0] or "", pair[1] or ""),
    )[:MOST_HAND_OVERS]
    return ProcessMap(
        runs,
        completed,
        failed,
        [_step(name, steps[name]) for name in listed],
        [_hand_over(pair, pairs[pair]) for pair in between],
        len(steps) - len(listed),
        len(pairs) - len(between),
    )


def _step(name: str, count: _Count) -> Step:
    own = count.runs, count.times, count.failures, count.rejections
    return Step(name, *own, count.failed_runs, count.failure_rate())


def _hand_over(pair: _Pair, count: _Count) -> HandOver:
    return HandOver(*pair, count.times, count.runs, count.failed_runs, count.failure_rate())
