"""What workers count, once a batch, as flat numbers that add up and as Prometheus metrics.

Every label's values are listed here, so no event can add a series or put its data into one.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from habitus.engine.interfaces import Commit
from habitus.schemas.envelope import Side
from habitus.schemas.errors import Reason
from habitus.schemas.outputs import Verdict

if TYPE_CHECKING:
    from prometheus_client.core import Metric

# By the keys "<metric> <label value>", and for a histogram "<metric> <side> <bucket or sum>".
Tally = Mapping[str, float]
BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0)
SIDES: tuple[Side, ...] = get_args(Side)
StallCause = Literal["postgres", "kafka", "transaction", "other"]
tally: defaultdict[str, float] = defaultdict(float)


class _Counter(NamedTuple):
    label: str
    values: tuple[str, ...]
    meaning: str


_COUNTERS = {
    "records": _Counter("side", SIDES, "Records read and committed."),
    "verdicts": _Counter("verdict", get_args(Verdict), "Commands given for step events."),
    "dead_letters": _Counter("reason", get_args(Reason), "Events refused."),
    "restarts": _Counter(
        "cause",
        ("fenced", "postgres", "kafka", "other"),
        "Times that a worker dropped its cache and took its lanes anew.",
    ),
    "stalls": _Counter(
        "cause",
        get_args(StallCause),
        "Times that a worker found records waiting in a lane that it had stopped answering.",
    ),
    "lost_commits": _Counter("side", SIDES, "Batches that Postgres lost, and were done again."),
    "webhook_attempts": _Counter(
        "outcome", ("delivered", "refused", "unavailable"), "Requests to the webhook's receiver."
    ),
    "webhook_dropped": _Counter(
        "reason", ("closed", "expired"), "Kept deliveries that were given up unsent."
    ),
}
_HISTOGRAMS = {
    "latency_seconds": "From the broker's time for a record until Kafka has its outputs.",
    "batch_seconds": "From taking a batch up until Kafka has its outputs.",
}


def bucket_of(seconds: float) -> int:
    return bisect_left(BOUNDS, seconds)


def as_metrics(tally: Tally, prefix: str) -> Iterator["Metric"]:
    """Every series is there from the start, or `increase` would miss its first count."""
    # habitus-client counts too, but serves no metrics and lacks the library.
    from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

    for name, (label, values, meaning) in _COUNTERS.items():
        counter = CounterMetricFamily(prefix + name, meaning, labels=[label])
        for value in values:
            counter.add_metric([value], tally.get(f"{name} {value}", 0))
        yield counter
    edges = [*map(str, BOUNDS), "+Inf"]
    for name, meaning in _HISTOGRAMS.items():
        histogram = HistogramMetricFamily(prefix + name, meaning, labels=["side"])
        for side in SIDES:
            counts = accumulate(tally.get(f"{name} {side} {n}", 0) for n in range(len(edges)))
            buckets = list(zip(edges, counts, strict=True))
            histogram.add_metric([side], buckets, tally.get(f"{name} {side} sum", 0))
        yield histogram


class Snapshot(NamedTuple):
    """Metrics that were read beforehand, as the collector that Prometheus's formats want."""

    metrics: list["Metric"]

    def collect(self) -> list["Metric"]:
        return self.metrics


def record_commit(commit: Commit) -> None:
    """It is stored and sent."""
    side, seconds = next(iter(commit.progress)).side, time.monotonic() - commit.began
    record_batch(side, commit.times, commit.verdicts, commit.dead_letters, seconds)


def record_batch(
    side: Side,
    times: Iterable[int],
    verdicts: Mapping[str, int],
    dead_letters: Mapping[str, int],
    seconds: float,
) -> None:
    """`times` holds the log's time for each of its records."""
    now, ordered = time.time_ns() // 1_000_000, sorted(times)
    tally[f"records {side}"] += len(ordered)
    tally[f"batch_seconds {side} {bucket_of(seconds)}"] += 1
    tally[f"batch_seconds {side} sum"] += seconds
    for verdict, count in verdicts.items():
        tally[f"verdicts {verdict}"] += count
    for reason, count in dead_letters.items():
        tally[f"dead_letters {reason}"] += count

    # A broker whose clock is ahead must not make the sum fall.
    tally[f"latency_seconds {side} sum"] += max(now * len(ordered) - sum(ordered), 0) / 1000
    left = len(ordered)
    while left:  # a bucket at a time, from that of the newest record
        bucket = bucket_of((now - ordered[left - 1]) / 1000)
        older = bisect_left(ordered, now - BOUNDS[bucket] * 1000) if bucket < len(BOUNDS) else 0
        tally[f"latency_seconds {side} {bucket}"] += left - older
        left = older


def record_restart(cause: str) -> None:
    """The lanes start again from Postgres. `cause` is the message of the error."""
    if "another worker has taken" in cause:
        tally["restarts fenced"] += 1
    else:
        service = next((name for name in ("Postgres", "Kafka") if cause.startswith(name)), "other")
        tally[f"restarts {service.lower()}"] += 1


def record_stall(cause: StallCause) -> None:
    tally[f"stalls {cause}"] += 1


def record_lost_commits(by_lane: Mapping[str, int]) -> None:
    for lane, count in by_lane.items():
        tally[f"lost_commits {lane.partition('/')[0]}"] += count


def record_poll() -> None:
    """The consumer has come round again, with or without records. Liveness watches for this."""
    tally["polls"] += 1
