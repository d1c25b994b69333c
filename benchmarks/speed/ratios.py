"""From the samples to the ratios, each with its target."""

import statistics
from typing import NamedTuple

from benchmarks.speed.drain import Figures

Samples = dict[str, dict[str, list[Figures]]]


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values))


class Row(NamedTuple):
    title: str
    measurement: str
    ours: str
    peer: str
    figure: str
    target: float

    @property
    def is_rate(self) -> bool:
        """More is better. Any other ratio is one of costs."""
        return self.figure == _RATE


class Result(NamedTuple):
    row: Row
    ours: Spread
    peer: Spread
    ratio: Spread

    @property
    def holds(self) -> bool:
        ratio, target = self.ratio.median, self.row.target
        return ratio >= target if self.row.is_rate else ratio <= target


_RATE = "events_per_second"
_COST = "worker_and_postgres_cpu_us"
ROWS = {
    "faust": Row("One worker, beside a stock Faust agent", "drain", "habitus", "faust", _RATE, 6),
    "aiokafka": Row("Beside a bare aiokafka loop", "drain", "habitus", "aiokafka", _RATE, 0.16),
    "quix": Row("Beside Quix Streams", "drain", "habitus", "quix", _RATE, 0.65),
    "protected": Row(
        "Every step protected, beside none", "healthy", "protected", "unprotected", _RATE, 0.9
    ),
    "zen": Row(
        "A decision among 50 rules, beside ZEN", "decision", "habitus", "zen", "cpu_us", 0.1
    ),
    "rules_5000": Row("5,000 rules, beside 50", "decision", "rules_5000", "habitus", "cpu_us", 2),
    "decide_p99": Row(
        "/v1/decide, beside a bare handler", "decide", "habitus", "bare", "p99_ms", 2
    ),
    "decide_alone": Row(
        "The same, with the worker stopped", "decide alone", "habitus", "bare", "p99_ms", 2
    ),
    "stream_p99": Row(
        "Publish to command, beside the bare loop", "stream", "habitus", "aiokafka", "p99_ms", 3
    ),
    "client_step": Row(
        "A step decided in the client, beside asking", "step", "local", "asking", "added_us", 0.05
    ),
    "tenfold": Row("Ten times the state, beside the base", "scale", "tenfold", "base", _COST, 1.3),
    "hot_user": Row("One user has half the load", "skew", "hot_user", "base", _COST, 1.3),
    "hot_role": Row("One role has half the load", "skew", "hot_role", "base", _COST, 1.3),
}
_SCALES = ("tenfold", "hot_user", "hot_role")
NAMES = (*(name for name in ROWS if name not in (*_SCALES, "decide_alone")), "scale_10x", "gate")


def results(samples: Samples) -> dict[str, Result]:
    """Of the rows that have both sides. A ratio is taken within each repeat."""
    found = {}
    for name, row in ROWS.items():
        taken = samples.get(row.measurement, {})
        if row.ours in taken and row.peer in taken:
            ours, peer = ([_value(f, row.figure) for f in taken[n]] for n in (row.ours, row.peer))
            ratios = [mine / theirs for mine, theirs in zip(ours, peer, strict=True)]
            found[name] = Result(row, Spread.of(ours), Spread.of(peer), Spread.of(ratios))
    return found


def headline(found: dict[str, Result]) -> dict[str, float]:
    """`scale_10x` is the worst of its three."""
    ratios = {name: round(result.ratio.median, 4) for name, result in found.items()}
    scales = [ratios.pop(name) for name in _SCALES if name in ratios]
    ratios |= {"scale_10x": max(scales)} if len(scales) == len(_SCALES) else {}
    return {name: ratios[name] for name in NAMES if name in ratios}


def _value(figures: Figures, name: str) -> float:
    if name == _COST:
        return figures["worker_cpu_us"] + figures.get("postgres_cpu_us", 0)
    return figures[name]
