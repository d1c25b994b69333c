"""The threshold that best parts the runs in which something came about from the others."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import or_

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.bitsets import Bits, lowest
from habitus.memory.guidance.evidence import Strengths, matters
from habitus.memory.guidance.records import When

_ROUNDING = 1e-5


class Cuts:
    """Cut n parts the first n of some bins from the rest."""

    def __init__(self, field: str, bins: Sequence[tuple[int, Bits]], among: Bits) -> None:
        self._field, self._start = field, lowest(among)  # shorter sets are quicker to count
        self._bins = [code for code, _ in bins]
        self._below = [0, *accumulate([bits >> self._start for _, bits in bins], or_)]
        self._sizes = [bits.bit_count() for bits in self._below]
        self._bonuses = [0.0, *(thresholds.bonus(*pair) for pair in pairwise(self._bins))]

    def best(self, hit: Bits, strength: Strengths, least: float) -> tuple[float, When] | None:
        """Its strength with its bonus, and the side on which the hits are commoner.

        None unless the strength alone is over `least`. Of equals it is the lowest.

        Most cuts are never counted. Strength is convex, so between two cuts it is at most that of
        having all the hits there come first, or last, or that of one of the two.
        """
        below, sizes, bonuses = self._below, self._sizes, self._bonuses
        hit, total = hit >> self._start, sizes[-1]
        every = (hit & below[-1]).bit_count()
        best, best_cut, found = least, 0, None
        # Stretches with cuts inside. Each end is a cut, the hits below it, and its strength.
        waiting = [(math.inf, 0, 0, 0.0, len(self._bins), every, 0.0)]
        while waiting:
            limit, low, low_hits, low_strength, high, high_hits, high_strength = waiting.pop()
            if limit < best or high - low < 2:
                continue
            cut = (low + high) // 2
            hits, size = (hit & below[cut]).bit_count(), sizes[cut]
            own = strength(hits, size)
            if own + bonuses[cut] + _ROUNDING >= best:
                under, over = hits / size, (every - hits) / (total - size)
                if matters(under, over) or matters(over, under):
                    promise = round(own, 6)
                    if (promise + bonuses[cut], -cut) > (best, -best_cut):
                        best, best_cut, found = promise + bonuses[cut], cut, (promise, over > under)
            halves = []
            for half in (
                (low, low_hits, low_strength, cut, hits, own),
                (cut, hits, own, high, high_hits, high_strength),
            ):
                start, before, one, end, after, other = half
                if end - start > 1:
                    first = strength(after, sizes[start] + after - before)
                    last = strength(before, sizes[end] - after + before)
                    limit = max(first, last, one, other) + max(bonuses[start + 1 : end]) + _ROUNDING
                    if limit >= best:
                        halves.append((limit, *half))
            waiting += sorted(halves)
        if found is None or found[0] <= least:
            return None
        low, high = self._bins[best_cut - 1 : best_cut + 1]
        return best, thresholds.between(self._field, low, high, above=found[1])
