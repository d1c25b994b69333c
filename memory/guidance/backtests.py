"""What a guard on a `bound_by` number would have asked about, in a workflow's examples."""

from collections import defaultdict
from functools import partial

import numpy as np

from habitus.memory.guidance.examples import Example
from habitus.memory.guidance.records import When
from habitus.memory.guidance.tallies import UNKNOWN, Codes, Columns, Follower, Tally
from habitus.memory.guidance.thresholds import COMPARE


class Starts(Tally):
    """A guard meets every start, where a condition counts only a UOW's first answer."""

    BYTES_PER_BYTE = 1

    def __init__(self) -> None:
        self._kept = Columns(1, np.bool_)  # by run
        self._fields: Codes[str] = Codes()
        # By step: the run, the field that it is `bound_by`, that number, and whether rejected.
        self._starts: dict[str, Columns] = defaultdict(partial(Columns, 4, np.float64))

    def add(self, example: Example) -> int:
        run, course = len(self._kept), example.course
        self._kept.add(True)
        for place, step in enumerate(course.steps):
            bound = (self._fields[step.bound[0]], step.bound[1]) if step.bound else (UNKNOWN, 0)
            self._starts[step.name].add(run, *bound, course.ending(place) == "rejected")
        return run

    def remove(self, run: int) -> None:
        self._kept.read()[0, run] = False

    def backtest(self, step: str, when: When) -> dict[str, int]:
        rows = self._starts[step].read()
        _, fields, numbers, rejected = rows[:, self._kept.read()[0, rows[0].astype(np.intp)]]
        has_number = fields == self._fields[when.field]
        matched = has_number & COMPARE[when.operator](numbers, when.value)
        masks = {
            "approvals": has_number,
            "matched": matched,
            "matched_rejected": rejected[matched],
            "missed_rejected": rejected[has_number & ~matched],
            "undecided": ~has_number,
        }
        return {name: int(np.count_nonzero(mask)) for name, mask in masks.items()}


class StartsIndex(Follower[Starts]):
    KIND = Starts
