"""One field's values at some junctures, kept in order, so that a range is counted by bisection."""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict

from habitus.memory.guidance.bitsets import Bits, places_of
from habitus.memory.guidance.columns import Column, Range
from habitus.memory.guidance.rows import Rows


class Sample:
    """It has the `values` of one field at some rows, and has them again by one column's codes."""

    __slots__ = ("_by_code", "_places", "values")

    def __init__(self) -> None:
        self._places: Bits = 0
        self.values = array("d")
        self._by_code: dict[int, array[float]] = defaultdict(lambda: array("d"))

    def move(self, rows: Rows, column: int, field: Column, places: Bits) -> None:
        """To these rows. From one question to the next, few come and go."""
        staying = places & self._places
        new, gone = places ^ staying, self._places ^ staying
        if gone.bit_count() >= staying.bit_count():
            del self.values[:]
            self._by_code.clear()
            new, gone = places & rows.of_runs(field.bits()), 0
        self._places = places
        if not new | gone:
            return
        by_run, leaving = field.by_run(rows.runs[-1] + 1), gone.bit_count()
        for number, row in enumerate([*places_of(gone), *places_of(new)]):
            if (value := by_run[rows.runs[row]]) != field.MISSING:
                for values in self.values, self._by_code[rows.cell(row, column)]:
                    if number < leaving:
                        del values[bisect_left(values, value)]
                    else:
                        insort(values, value)

    def counts(self, wanted: Range) -> dict[int, int]:
        """By code, how many are in this range."""
        start, end = wanted.within(self.values)
        if start == end:
            return {}
        low, high = self.values[start], self.values[end - 1]
        each = self._by_code.items()
        return {code: bisect_right(some, high) - bisect_left(some, low) for code, some in each}

    def size(self) -> int:
        """About, in bytes."""
        return (
            400 + 18 * len(self.values) + 150 * len(self._by_code) + self._places.bit_length() // 8
        )
