"""A workflow's examples as a table with a row for each run: what it had, and how it went."""

from collections import defaultdict
from functools import partial

import numpy as np

from habitus.memory.guidance.examples import Example
from habitus.memory.guidance.tallies import UNKNOWN, Codes, Columns, Follower, Mask, Numbers, Tally

_NEVER = np.iinfo(np.int32).max


class Runs(Tally):
    """What it gives is indexed by run, and still has those that were removed."""

    BYTES_PER_BYTE = 2

    def __init__(self) -> None:
        self.count = 0
        self.first_kept = 0
        self.gaps = 0  # how many runs after that one were removed
        self.user_codes: Codes[str] = Codes()
        self.label_codes: Codes[bool | str] = Codes()
        self._runs = Columns(4)  # whether it is kept, its user, whether it completed or failed
        # Each of these has a row for some runs, with the run first.
        self.steps: dict[str, Columns] = defaultdict(partial(Columns, 2))  # its first place
        self.labels: dict[str, Columns] = defaultdict(partial(Columns, 2))
        self.numbers: dict[str, Columns] = defaultdict(partial(Columns, 2, np.float64))
        # Of a step's first answered approval: whether it was rejected, and by field its number.
        self.answers: dict[str, Columns] = defaultdict(partial(Columns, 2))
        self.bounds: dict[str, dict[str, Columns]] = defaultdict(
            partial(defaultdict, partial(Columns, 2, np.float64))
        )

    def add(self, example: Example) -> int:
        run, course, status = self.count, example.course, example.status
        self.count += 1
        user = self.user_codes[example.user_id]
        self._runs.add(True, user, status == "COMPLETED", status == "FAILED")
        places = {step.name: place for place, step in reversed(list(enumerate(course.steps)))}
        for name, place in places.items():
            self.steps[name].add(run, place)
        for field, value in course.facts().items():
            if isinstance(value, bool | str):
                self.labels[field].add(run, self.label_codes[value])
            else:
                self.numbers[field].add(run, value)
        answered = {course.steps[p].name: p for p in sorted(course.approvals, reverse=True)}
        for name, place in answered.items():
            self.answers[name].add(run, course.ending(place) == "rejected")
            if bound := course.steps[place].bound:
                self.bounds[name][bound[0]].add(run, bound[1])
        return run

    def remove(self, run: int) -> None:
        is_kept = self._runs.read()[0]
        is_kept[run], self.gaps = False, self.gaps + 1
        while self.first_kept < self.count and not is_kept[self.first_kept]:
            self.first_kept, self.gaps = self.first_kept + 1, self.gaps - 1

    def knows(self, step: str) -> bool:
        if step not in self.steps:
            return False
        runs, is_kept = self.steps[step].read()[0], self._runs.read()[0]
        return bool(is_kept[runs[-1]] or is_kept[runs].any())

    def kept(self) -> Mask:
        return np.asarray(self._runs.read()[0], bool)

    def users(self) -> Numbers:
        return np.asarray(self._runs.read()[1])

    def completed(self) -> Mask:
        return np.asarray(self._runs.read()[2], bool)

    def failed(self) -> Mask:
        return np.asarray(self._runs.read()[3], bool)

    def first_places(self, step: str) -> Numbers:
        return self.spread(self.steps.get(step), _NEVER)

    def has_step(self, step: str) -> Mask:
        return np.less(self.first_places(step), _NEVER)

    def label(self, field: str) -> Numbers:
        return self.spread(self.labels.get(field), UNKNOWN)

    def number(self, field: str) -> Numbers:
        return self.spread(self.numbers.get(field), np.nan)

    def spread(self, some: Columns | None, missing: float) -> Numbers:
        """A value for every run."""
        if some is not None and len(some) == self.count:
            return np.asarray(some.read()[1])
        values = np.full(self.count, missing)
        if some is not None:
            runs, given = some.read()
            values[runs.astype(np.intp)] = given
        return values

    def commonest(
        self, columns: dict[str, Columns], among: Mask, least: int, most: int
    ) -> list[str]:
        """The names of those that the most of these runs have."""
        counts = {
            name: np.count_nonzero(among[rows.read()[0].astype(np.intp)])
            for name, rows in columns.items()
            if len(rows) >= least
        }
        ranked = sorted(counts, key=lambda name: (-counts[name], name))
        return [name for name in ranked[:most] if counts[name] >= least]


class RunsIndex(Follower[Runs]):
    KIND = Runs
