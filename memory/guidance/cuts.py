"""The threshold that best parts the runs in which something came about from the others."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import accumulate, pairwise
from operator import or_

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.bitsets import Bits, lowest
from habitus.memory.guidance.evidence import promises
from habitus.memory.guidance.records import When

_ROUNDING = 1e-5


class Cuts:
    """Cut n parts the runs in the first n of some bins from the rest."""

    def __init__(self, field: str, bins: Sequence[tuple[int, Bits]], among: Bits) -> None:
        self._field, self._start = field, lowest(among)  # shorter sets are quicker to count
        self._bins = [code for code, _ in bins]
        self._below = [0, *accumulate([bits >> self._start for _, bits in bins], or_)]
        self._sizes = [bits.bit_count() for bits in self._below]
        self._bonuses = [0.0, *(thresholds.bonus(*pair) for pair in pairwise(self._bins))]

    def best(self, hit: Bits, least: float) -> tuple[float, When] | None:
        """Its promise with its bonus, and the side on which the hits are commoner.

        Of equals it is the lowest. None unless its promise alone is over `least`.

        Most cuts are never counted: none between two others promises more than it would if all
        the hits between them came first, or last.
        """
        below, sizes, bonuses = self._below, self._sizes, self._bonuses
        hit, total = hit >> self._start, sizes[-1]
        every = (hit & below[-1]).bit_count()
        promise = promises(every, total)
        best, best_cut, is_enough, is_above = least, 0, False, False
        # Stretches of cuts: whether none is enough, the most it may give, and each end with the
        # hits below it. Those that are not enough can only beat one that barely is.
        waiting = [(False, -least, 0, 0, len(self._bins), every)] if len(self._bins) > 1 else []
        while waiting:
            is_weak, hope, low, low_hits, high, high_hits = heappop(waiting)
            if -hope < best or (is_weak and not is_enough):
                continue
            cut = (low + high) // 2
            hits = (hit & below[cut]).bit_count()
            under, over = promise(hits, sizes[cut]), promise(every - hits, total - sizes[cut])
            if (own := under or over) + bonuses[cut] + _ROUNDING >= best:
                own = round(own, 6)
                if (own + bonuses[cut], -cut) > (best, -best_cut):
                    best, best_cut = own + bonuses[cut], cut
                    is_enough, is_above = own > least, not under
            for start, before, end, after in (
                (low, low_hits, cut, hits),
                (cut, hits, high, high_hits),
            ):
                if end - start > 1:
                    first = promise(after, sizes[start] + after - before)
                    last = promise(every - before, total - sizes[end] + after - before)
                    if (most := max(first, last) + _ROUNDING) + thresholds.MOST_BONUS >= best:
                        hope = -most - max(bonuses[start + 1 : end])
                        heappush(waiting, (most <= least, hope, start, before, end, after))
        if not is_enough:
            return None
        low, high = self._bins[best_cut - 1 : best_cut + 1]
        return best, thresholds.between(self._field, low, high, above=is_above)
