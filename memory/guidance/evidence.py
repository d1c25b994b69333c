"""Whether a difference between two rates is more than chance, and whether it still is."""

import math
from typing import NamedTuple

import numpy as np

from habitus.memory.guidance.tallies import Mask, Numbers

_FEWEST_LATEST = 16
_LAPSED, _STILL_THERE = 6.0, 3.0  # in nats


class Counts(NamedTuple):
    """Of the runs for which something holds, and of the others."""

    hits: int
    support: int
    other_hits: int
    other_support: int

    @classmethod
    def of(cls, holds: Mask, hit: Mask) -> "Counts":
        hits, support = int(np.count_nonzero(holds & hit)), int(np.count_nonzero(holds))
        return cls(hits, support, int(np.count_nonzero(hit)) - hits, len(holds) - support)

    @property
    def rate(self) -> float:
        return self.hits / max(1, self.support)

    @property
    def other_rate(self) -> float:
        return self.other_hits / max(1, self.other_support)

    @property
    def strength(self) -> float:
        """The log-likelihood ratio of two rates to one. Negative if the others' is the higher."""
        hits, support, other_hits, others = self
        pooled = _fit(hits + other_hits, support + others)
        ratio = _fit(hits, support) + _fit(other_hits, others) - pooled
        return math.copysign(ratio, self.rate - self.other_rate)

    @property
    def chance(self) -> float:
        """Of so many hits or more if there were no difference: Fisher's exact test, one-sided."""
        hits, support, other_hits, others = self
        every, total = hits + other_hits, 0.0
        whole = _log_choose(support + others, every)
        for count in range(hits, min(support, every) + 1):
            term = _log_choose(support, count) + _log_choose(others, every - count) - whole
            total += math.exp(term)
            if total > 0.5 or (term < -60 and self.rate > self.other_rate):
                break
        return total


def matters(rate: Numbers | float, other_rate: Numbers | float) -> Mask | bool:
    """Whether a person would act on the difference, were it certain."""
    return (rate >= other_rate + 0.25) | ((rate >= 2 * other_rate) & (rate >= other_rate + 0.03))


def strengths(hits: Numbers, support: Numbers, every: Numbers, total: int) -> Numbers:
    """The size of `Counts.strength`, for many at once. `every` are the hits of all `total` runs."""
    counts = np.arange(total + 1)
    weight = counts * np.log(np.maximum(counts, 1))

    def fit(some: Numbers, of: Numbers | int) -> Numbers:
        return np.asarray(weight[some] + weight[of - some] - weight[of])

    ratios = fit(hits, support) + fit(every - hits, total - support) - fit(every, total)
    return np.asarray(ratios.round(6))


def has_lapsed(holds: Mask, hit: Mask) -> bool:
    """Whether some stretch of the latest runs shows no difference, against the rates before it."""
    length = _FEWEST_LATEST
    while length < len(holds):
        before = Counts.of(holds[:-length], hit[:-length])
        latest = Counts.of(holds[-length:], hit[-length:])
        if latest.strength < _STILL_THERE:
            as_one = _fit(latest.hits + latest.other_hits, length)
            as_before = _expected(*latest[:2], *before[:2]) + _expected(*latest[2:], *before[2:])
            if latest.support and latest.other_support and as_one - as_before > _LAPSED:
                return True
        length += length // 2
    return False


def _fit(hits: int, total: int) -> float:
    """The log-likelihood at the best rate."""
    return sum(count * math.log(count / total) for count in (hits, total - hits) if count)


def _expected(hits: int, total: int, earlier_hits: int, earlier_total: int) -> float:
    """The log-likelihood at an earlier rate."""
    rate = (earlier_hits + 1) / (earlier_total + 2)
    return hits * math.log(rate) + (total - hits) * math.log(1 - rate)


def _log_choose(total: int, some: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(some + 1) - math.lgamma(total - some + 1)
