"""A table of codes in which a run may have any number of rows."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence

from habitus.memory.guidance.bitsets import Bits, Slices, below, lowest

_BLOCK = 256  # runs, which is as many as `bytes.translate` can look up


class Rows:
    """They are added in the order of their runs. A column is sliced when it is asked for."""

    __slots__ = ("_blocks", "_cells", "_in_blocks", "_slices", "_width", "runs")

    def __init__(self, width: int) -> None:
        self.runs = array("i")
        self._cells, self._width = array("i"), width
        self._slices: dict[int, Slices] = {}
        self._blocks: dict[int, bytearray] = {}  # by their first run: each row's run, from that
        self._in_blocks = 0

    def add(self, run: int, cells: list[int]) -> None:
        self.runs.append(run)
        self._cells.fromlist(cells)

    def cell(self, row: int, column: int) -> int:
        return self._cells[row * self._width + column]

    def values(self, column: int, start: int = 0) -> Sequence[int]:
        """From this row on."""
        return self._cells[start * self._width + column :: self._width]

    def slices(self, column: int) -> Slices:
        slices = self._slices.get(column) or self._slices.setdefault(column, Slices())
        if (start := slices.places.bit_length()) < len(self.runs):
            slices.extend(range(start, len(self.runs)), self.values(column, start))
        return slices

    def of_runs(self, runs: Bits) -> Bits:
        """The rows of these runs."""
        if not self.runs:
            return 0
        first, end = lowest(runs), runs.bit_length()
        if runs.bit_count() == end - first:
            return below(bisect_left(self.runs, end)) ^ below(bisect_left(self.runs, first))
        for run in self.runs[self._in_blocks :]:
            self._blocks.setdefault(run - run % _BLOCK, bytearray()).append(run % _BLOCK)
        self._in_blocks = len(self.runs)
        digits = f"{runs:0{self.runs[-1] + _BLOCK}b}".encode()[::-1]
        found = [rows.translate(digits[at : at + _BLOCK]) for at, rows in self._blocks.items()]
        return int(b"".join(found)[::-1], 2)
