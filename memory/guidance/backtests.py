"""What a guard on a `bound_by` number would have asked about, in a workflow's examples."""

from collections import defaultdict
from functools import partial

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.examples import Example
from habitus.memory.guidance.records import When
from habitus.memory.guidance.rows import Rows
from habitus.memory.guidance.tallies import ABSENT, Codes, Follower, Tally

_FIELD, _BIN, _REJECTED = _COLUMNS = range(3)  # of the number that a start is `bound_by`


class Starts(Tally):
    """A guard meets every start, where a condition counts only a UOW's first answer."""

    BYTES_PER_BYTE = 1

    def __init__(self) -> None:
        super().__init__()
        self._fields: Codes[str | None] = Codes()
        self._starts: dict[str, Rows] = defaultdict(partial(Rows, len(_COLUMNS)))  # by step

    def add(self, example: Example) -> int:
        run, course = super().add(example), example.course
        for place, step in enumerate(course.steps):
            field, code = (
                (step.bound[0], thresholds.bin_of(step.bound[1])) if step.bound else (None, 0)
            )
            is_rejected = course.ending(place) == "rejected"
            self._starts[step.name].add(run, [self._fields[field], code, is_rejected])
        return run

    def backtest(self, step: str, when: When) -> dict[str, int]:
        """`when` names one of the rounded thresholds."""
        rows = self._starts[step]
        kept = rows.of_runs(self.kept())
        has_number = rows.slices(_FIELD).equal(self._fields.get(when.field, ABSENT), kept)
        matched = thresholds.passing(when, rows.slices(_BIN), has_number)
        rejected = rows.slices(_REJECTED).equal(True, has_number)
        starts = {
            "approvals": has_number,
            "matched": matched,
            "matched_rejected": rejected & matched,
            "missed_rejected": rejected & ~matched,
            "undecided": kept ^ has_number,
        }
        return {name: bits.bit_count() for name, bits in starts.items()}


class StartsIndex(Follower[Starts]):
    KIND = Starts
