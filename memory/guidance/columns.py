"""What some of a workflow's runs have: a step, a label or a number.

Adding a run only appends to an array. What makes counting quick is derived when it is asked for,
and has room for every run, so it is kept only for a column that enough of them have.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.bitsets import Bits, Slices, bits_of, places_of

_BITS_KEPT, _VALUES_KEPT = 64, 4  # if one run in so many has a value


class Column:
    """Its values are codes, from 0."""

    __slots__ = ("_bits", "_by_run", "_slices", "runs", "values")
    _TYPE: ClassVar[str] = "i"
    MISSING: ClassVar[float] = -1

    def __init__(self) -> None:
        self.runs = array("i")
        self.values: array[Any] = array(self._TYPE)
        self._bits: Bits = 0
        self._by_run: array[Any] | None = None
        self._slices: Slices | None = None

    def add(self, run: int, value: float = 0) -> None:
        self.runs.append(run)
        self.values.append(value)

    def bits(self) -> Bits:
        """The runs that have a value."""
        bits = self._bits
        if self.runs and self.runs[-1] >= bits.bit_length():
            bits |= bits_of(self.runs[bisect_left(self.runs, bits.bit_length()) :])
            self._bits = bits if len(self.runs) * _BITS_KEPT > self.runs[-1] else 0
        return bits

    def since(self, run: int) -> Iterator[tuple[int, Any]]:
        """This run and the later ones, each with its value."""
        start = bisect_left(self.runs, run)
        return zip(self.runs[start:], self.values[start:], strict=True)

    def by_run(self, count: int) -> Sequence[Any]:
        """A value for each of the first so many runs, and maybe for more."""
        values = self._by_run or array(self._TYPE)
        if self.runs and (known := len(values)) < (count := max(count, self.runs[-1] + 1)):
            values += array(self._TYPE, [self.MISSING]) * (count - known)
            for run, value in self.since(known):
                values[run] = value
            self._by_run = values if len(self.runs) * _VALUES_KEPT >= count else None
        return values

    def slices(self) -> Slices:
        slices = self._slices or Slices()
        if (start := bisect_left(self.runs, slices.places.bit_length())) < len(self.runs):
            slices.extend(self.runs[start:], self._codes(self.values[start:]))
            self._slices = slices if len(self.runs) * _VALUES_KEPT > self.runs[-1] else None
        return slices

    def _codes(self, values: Sequence[Any]) -> Sequence[int]:
        return values


class Range(NamedTuple):
    """The numbers that are at most `down` under `centre`, and at most `up` over it."""

    centre: float
    down: float = 0.0
    up: float = 0.0

    def within(self, ordered: Sequence[float]) -> tuple[int, int]:
        """Where they begin and end."""
        offset = float(self.centre).__rsub__
        start = bisect_left(ordered, -self.down, key=offset)
        return start, bisect_right(ordered, self.up, start, key=offset)


class Numbers(Column):
    """Its slices are of their bins, which `thresholds` defines."""

    __slots__ = ()
    _TYPE, MISSING = "d", math.inf

    def inside(self, wanted: Range, among: Bits) -> Bits:
        """Only the numbers in the bins at its two ends are looked at."""
        slices, values = self.slices(), self.by_run(0)
        low, high = (2 * place for place in wanted.within(thresholds.VALUES))
        inner = slices.less(high, among) & ~slices.less(low + 1, among)
        ends = places_of(slices.equal(low, among) | slices.equal(high, among))
        centre, down, up = wanted
        return inner | bits_of([run for run in ends if -down <= values[run] - centre <= up])

    def distinct(self, bins: Sequence[tuple[int, Bits]], most: int) -> list[tuple[float, Bits]]:
        """In order, each number of these groups of its slices. Nothing if there are too many."""
        found: list[tuple[float, Bits]] = []
        for code, bits in bins if len(bins) <= most else ():
            if code % 2:
                found.append((thresholds.VALUES[code // 2], bits))
                continue
            values = self.by_run(0)
            runs: dict[float, list[int]] = {}
            for run in places_of(bits):
                runs.setdefault(values[run], []).append(run)
                if len(runs) > most:
                    return []
            found += [(value, bits_of(runs[value])) for value in sorted(runs)]
        return found if len(found) <= most else []

    def _codes(self, values: Sequence[Any]) -> Sequence[int]:
        bins = {value: thresholds.bin_of(value) for value in set(values)}
        return [bins[value] for value in values]
