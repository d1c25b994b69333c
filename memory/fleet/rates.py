"""The moments of `rate_limit` rules. They need no timer: a start reserves the next free one.

Each start takes one interval of its rule's time, and with a `burst` may begin that many intervals,
less one, before it. Time that a delayed start leaves free before it is there for others.
"""

from collections.abc import Iterable
from math import ceil

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.types import RateLimit

_MOST_SPANS = 64
_PAST_SPANS = 4  # with the clock off, a start may be dated before the last one
_FAR_FASTER = 10
_SLACK = 0.002  # milliseconds: what a float of this size may be off by


class Reserved(Record):
    """The spans of time that are taken, in order."""

    key: str
    interval_ms: float = 0
    spans: list[tuple[float, float]] = msgspec.field(default_factory=list)


RESERVED = Table("rate", Reserved)  # by the rule's key


def reserve(
    ctx: HandlerContext, keys: Iterable[str], earliest: float
) -> tuple[int, dict[str, float]]:
    """The first moment that suits all of these rules of the owner's, and where each has it."""
    rates = {key: rate for key in keys if (rate := _rate(ctx, key))}
    rows = {key: _edit(ctx, key, rate) for key, rate in rates.items()}
    while True:
        starts = {key: _first_free(rows[key], earliest, rate) for key, rate in rates.items()}
        moments = (starts[key] - (rate.burst - 1) * rate.interval_ms for key, rate in rates.items())
        if (moment := max(moments, default=earliest)) <= earliest + _SLACK:
            break
        earliest = moment
    for key, rate in rates.items():
        _take(rows[key], starts[key], rate.interval_ms)
    return ceil(earliest - _SLACK), starts


def give_back(ctx: HandlerContext, starts: dict[str, float]) -> None:
    for key, start in starts.items():
        if (rate := _rate(ctx, key)) and (row := ctx.edit(RESERVED, key)):
            end = start + rate.interval_ms
            parts = (p for a, b in row.spans for p in ((a, min(b, start)), (max(a, end), b)))
            row.spans = [(a, b) for a, b in parts if b - a > _SLACK]
            _bound(row)


def forget(ctx: HandlerContext, row: Reserved) -> None:
    ctx.drop(RESERVED, row.key)


def _rate(ctx: HandlerContext, key: str) -> RateLimit | None:
    rule = own_rules(ctx).active(key, ctx.time)
    return rule.type if rule and isinstance(rule.type, RateLimit) else None


def _edit(ctx: HandlerContext, key: str, rate: RateLimit) -> Reserved:
    row = ctx.edit(RESERVED, key) or ctx.put(RESERVED, Reserved(key=key), key)
    if rate.interval_ms * _FAR_FASTER <= row.interval_ms:
        row.spans = []  # beside the new rate, the moments given under the old one hardly count
    del row.spans[: max(sum(ends <= ctx.stamp for _, ends in row.spans) - _PAST_SPANS, 0)]
    row.interval_ms = rate.interval_ms
    return row


def _first_free(row: Reserved, start: float, rate: RateLimit) -> float:
    for begins, ends in row.spans:
        if start + rate.interval_ms <= begins + _SLACK:
            break
        start = max(start, ends)
    return start


def _take(row: Reserved, start: float, interval: float) -> None:
    spans: list[tuple[float, float]] = []
    for begins, ends in sorted([*row.spans, (start, start + interval)]):
        if spans and begins - spans[-1][1] < interval - _SLACK:  # no start fits between them
            spans[-1] = spans[-1][0], ends
        else:
            spans.append((begins, ends))
    row.spans, row.due = spans, ceil(spans[-1][1]) + 1
    _bound(row)


def _bound(row: Reserved) -> None:
    """Gives up the narrowest gap, which errs on the slow side."""
    if len(spans := row.spans) > _MOST_SPANS:
        place = min(range(1, len(spans)), key=lambda n: spans[n][0] - spans[n - 1][1])
        spans[place - 1 : place + 1] = [(spans[place - 1][0], spans[place][1])]
