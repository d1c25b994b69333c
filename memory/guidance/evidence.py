"""Whether a difference between two rates is more than chance, and whether it still is."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from habitus.memory.guidance.bitsets import Bits, latest

_FEWEST_LATEST = 16
_LAPSED, _STILL_THERE = 6.0, 3.0  # in nats


class Counts(NamedTuple):
    """Of the runs for which something holds, and of the others."""

    hits: int
    support: int
    other_hits: int
    other_support: int

    @classmethod
    def of(cls, holds: Bits, hit: Bits, among: Bits) -> "Counts":
        holds, hit = holds & among, hit & among
        hits, support = (holds & hit).bit_count(), holds.bit_count()
        return cls(hits, support, hit.bit_count() - hits, among.bit_count() - support)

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


def matters(rate: float, other_rate: float) -> bool:
    """Whether a person would act on the difference, were it certain."""
    return rate >= other_rate + 0.25 or (rate >= 2 * other_rate and rate >= other_rate + 0.03)


def promises(every: int, total: int) -> Callable[[int, int], float]:
    """For the hits and the support of some of `total` runs, which have `every` hits in all:
    `Counts.strength` if their rate `matters` beside the others', and else 0."""
    weight = _weights(total.bit_length())
    pooled = weight[every] + weight[total - every] - weight[total]

    def promise(hits: int, support: int) -> float:
        others, other_hits = total - support, every - hits
        if not (hits and others and matters(hits / support, other_hits / others)):
            return 0.0
        own = weight[hits] + weight[support - hits] - weight[support]
        return own + (weight[other_hits] + weight[others - other_hits] - weight[others]) - pooled

    return promise


@lru_cache
def _weights(digits: int) -> list[float]:
    return [count * math.log(count or 1) for count in range(1 << digits)]


def has_lapsed(holds: Bits, hit: Bits, among: Bits) -> bool:
    """Whether some stretch of the latest runs shows no difference, against the rates before it."""
    length, total = _FEWEST_LATEST, among.bit_count()
    while length < total:
        stretch = latest(among, length)
        lately = Counts.of(holds, hit, stretch)
        if lately.support and lately.other_support and lately.strength < _STILL_THERE:
            before = Counts.of(holds, hit, among ^ stretch)
            as_one = _fit(lately.hits + lately.other_hits, length)
            as_before = _expected(*lately[:2], *before[:2]) + _expected(*lately[2:], *before[2:])
            if as_one - as_before > _LAPSED:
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
