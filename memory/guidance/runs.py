"""A workflow's examples as a table with a row for each run: what it had, and how it went."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from habitus.memory.guidance.bitsets import Bits
from habitus.memory.guidance.columns import Column, Numbers
from habitus.memory.guidance.examples import Example
from habitus.memory.guidance.tallies import Codes, Follower, Tally


class Runs(Tally):
    """Its columns still have the runs that were removed."""

    BYTES_PER_BYTE = 2

    def __init__(self) -> None:
        super().__init__()
        self.user_codes: Codes[str] = Codes()
        self.label_codes: Codes[bool | str] = Codes()
        self.users, self.failed = Column(), Column()
        self.steps: dict[str, Column] = defaultdict(Column)  # its first place
        self.labels: dict[str, Column] = defaultdict(Column)
        self.numbers: dict[str, Numbers] = defaultdict(Numbers)
        # Of a step's first answered approval: whether it was rejected, and by field its number.
        self.answers: dict[str, Column] = defaultdict(Column)
        self.bounds: dict[str, dict[str, Numbers]] = defaultdict(partial(defaultdict, Numbers))

    def add(self, example: Example) -> int:
        run, course = super().add(example), example.course
        self.users.add(run, self.user_codes[example.user_id])
        if example.status == "FAILED":
            self.failed.add(run)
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

    def knows(self, step: str) -> bool:
        return step in self.steps and bool(self.steps[step].bits() & self.kept())

    def commonest(
        self, columns: Mapping[str, Column], among: Bits, least: int, most: int
    ) -> list[str]:
        """The names of those that the most of these runs have."""
        counts = {
            name: (column.bits() & among).bit_count()
            for name, column in columns.items()
            if len(column.runs) >= least
        }
        ranked = sorted(counts, key=lambda name: (-counts[name], name))
        return [name for name in ranked[:most] if counts[name] >= least]


class RunsIndex(Follower[Runs]):
    KIND = Runs
