"""Where the worker's pipeline reports. It does so once a batch, never once an event."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping

from habitus.schemas.envelope import Side
from habitus.schemas.tally import BOUNDS, bucket_of

tally: defaultdict[str, float] = defaultdict(float)


def record_batch(
    side: Side,
    times: Iterable[int],
    verdicts: Mapping[str, int],
    dead_letters: Mapping[str, int],
    seconds: float,
) -> None:
    """A batch is committed and sent. `times` holds the broker's time for each of its records."""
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


def record_poll() -> None:
    """The feed has come round again, with or without records. Liveness watches for this."""
    tally["polls"] += 1
