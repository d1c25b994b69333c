"""Finding conditions in the earlier half of a workflow's runs, and trying them on the later half.

The result depends on the remembered runs and their order alone.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.evidence import Counts, has_lapsed, matters, strengths
from habitus.memory.guidance.examples import MOST_ATTRIBUTES
from habitus.memory.guidance.records import Condition, Then, When
from habitus.memory.guidance.runs import Runs
from habitus.memory.guidance.tallies import UNKNOWN, Mask, Numbers

FALSE_ALARMS = 0.0005  # the most that one review is to find anything in noise
LEAST_UOWS, LEAST_USERS = 5, 2  # that must share a value before it is named
MOST_TRIED = 64  # in each span
# What has only lately begun to hold is lost among all the runs, so the latest are searched too.
_SHORTER_SPANS = (1000, 200)
_PROMISING = 4.0  # in nats
_MOST_STEPS, _MOST_APPROVALS, _MOST_VALUES, _FEW_NUMBERS = 64, 8, 256, 12
_MANY_USERS = 5  # with more, what one of them alone does is no condition


class _Field(NamedTuple):
    """`values` are by run: numbers, or the codes of labels."""

    name: str
    values: Numbers
    is_number: bool
    is_bound: bool = False


class _Study(NamedTuple):
    """Some runs, what they had, and for each of `thens` a row that says where it came about."""

    runs: Numbers
    fields: list[_Field]
    thens: list[Then]
    hits: Mask


class _Candidate(NamedTuple):
    promise: float
    when: When
    then: Then
    field: _Field
    runs: Numbers  # that it is about
    hit: Mask  # by run


def find(runs: Runs) -> list[Condition]:
    """The most telling first."""
    kept = np.flatnonzero(runs.kept())
    spans = [len(kept), *(span for span in _SHORTER_SPANS if len(kept) >= 1.5 * span)]
    studies = list(_studies(runs))
    found: dict[tuple[object, ...], tuple[float, Condition]] = {}
    for span in spans if len(kept) >= 2 * LEAST_UOWS else ():
        first = kept[-span]
        candidates = [
            one for study in studies for one in _candidates(runs, study, study.runs >= first)
        ]
        candidates.sort(key=lambda one: (-one.promise, *_order(one.when, one.then)))
        tried = candidates[:MOST_TRIED]
        for one in tried:
            subject = one.when.field, one.field.is_number or one.when.value, one.then
            limit = FALSE_ALARMS / len(spans) / len(tried)
            if subject not in found and (counts := _confirm(runs, one, limit)):
                condition = Condition(one.when, one.then, *counts, is_bound=one.field.is_bound)
                found[subject] = round(counts.strength, 6), condition
    ranked = sorted(found.values(), key=lambda one: (-one[0], *_order(one[1].when, one[1].then)))
    return [condition for _, condition in ranked]


def _order(when: When, then: Then) -> tuple[object, ...]:
    """Among equals: rejections, failures, and then steps."""
    kind = ("rejected", "failed", None).index(then.outcome)
    return kind, then.step or "", when.field, when.operator, repr(when.value)


def _studies(runs: Runs) -> Iterator[_Study]:
    """One of all the runs, and one for each approval step, of those in which it was answered."""
    kept = runs.kept()
    labels = runs.commonest(runs.labels, kept, LEAST_UOWS, MOST_ATTRIBUTES)
    numbers = runs.commonest(runs.numbers, kept, LEAST_UOWS, MOST_ATTRIBUTES)
    fields = [_Field(name, runs.label(name), is_number=False) for name in labels]
    fields += [_Field(name, runs.number(name), is_number=True) for name in numbers]
    steps = runs.commonest(runs.steps, kept, LEAST_UOWS, _MOST_STEPS)
    thens = [Then(outcome="failed"), *map(Then, steps)]
    hits = np.array([runs.failed(), *map(runs.has_step, steps)])
    yield _Study(np.flatnonzero(kept), fields, thens, hits)

    rejections = {
        step: runs.spread(rows, UNKNOWN)
        for step, rows in runs.answers.items()
        if len(rows) >= LEAST_UOWS
    }
    counts = {step: np.count_nonzero(kept & (one == 1)) for step, one in rejections.items()}
    for step in sorted(counts, key=lambda step: (-counts[step], step))[:_MOST_APPROVALS]:
        bounds = runs.bounds.get(step, {})
        names = runs.commonest(bounds, kept, LEAST_UOWS, MOST_ATTRIBUTES)
        own = [_Field(name, runs.spread(bounds[name], np.nan), True, True) for name in names]
        own += [field for field in fields if field.name not in names]
        answered = np.flatnonzero(kept & (rejections[step] != UNKNOWN))
        yield _Study(answered, own, [Then(step, "rejected")], np.array([rejections[step] == 1]))


def _candidates(runs: Runs, study: _Study, in_span: Mask) -> Iterator[_Candidate]:
    """A number's conditions are about the runs that have one, and a label's about all."""
    spanned = study.runs[in_span]
    for field in study.fields:
        about = spanned[~np.isnan(field.values[spanned])] if field.is_number else spanned
        earlier = about[: len(about) // 2]
        hits = study.hits.take(earlier, axis=1)
        every = np.count_nonzero(hits, axis=1)
        if not len(varying := np.flatnonzero((every > 1) & (every < len(earlier)))):
            continue
        values, hits = field.values[earlier], hits[varying]
        found = _by_value(runs, field, values, hits)
        if field.is_number:
            found += _by_threshold(field, values, hits)
            found = list({one[0]: one for one in sorted(found, key=_promise)}.values())
        for row, promise, when in found:
            then = varying[row]
            yield _Candidate(promise, when, study.thens[then], field, about, study.hits[then])


def _promise(found: tuple[int, float, When]) -> float:
    return found[1]


def _grouped(values: Numbers, hits: Mask) -> tuple[Numbers, Numbers, Numbers]:
    """The distinct values in order, how many runs have each, and each row's hits among those."""
    order = np.argsort(values)
    ranked = values[order]
    starts = np.flatnonzero(np.concatenate(([True], ranked[1:] != ranked[:-1])))
    sums = np.add.reduceat(hits.take(order, axis=1), starts, axis=1, dtype=np.intp)
    return ranked[starts], np.diff(starts, append=len(values)), sums


def _by_value(
    runs: Runs, field: _Field, values: Numbers, hits: Mask
) -> list[tuple[int, float, When]]:
    if field.is_number and len(np.unique(values)) > _FEW_NUMBERS:
        return []
    distinct, support, some = _grouped(values, hits)
    common = (support >= max(2, len(values) / _MOST_VALUES)) & (support < len(values))
    # A number that is not short is a measurement, or has been blurred.
    common &= distinct == distinct.round(4) if field.is_number else distinct != UNKNOWN
    every = some.sum(axis=1, keepdims=True)
    distinct, support, some = distinct[common], support[common], some[:, common]
    promise = strengths(some, support, every, len(values))
    promise *= matters(some / support, (every - some) / (len(values) - support))
    labels = runs.label_codes.named
    return [
        (
            row,
            promise[row, at],
            When(field.name, "==", float(value) if field.is_number else labels[value]),
        )
        for row, at in zip(*np.nonzero(promise > _PROMISING), strict=True)
        for value in [distinct[at]]
    ]


def _by_threshold(field: _Field, values: Numbers, hits: Mask) -> list[tuple[int, float, When]]:
    """The best for each row of `hits`, stated for the side on which they are commoner."""
    bins, support, some = _grouped(
        np.array([thresholds.bin_of(one) for one in values.tolist()]), hits
    )
    if len(bins) < 2:
        return []
    every, below = some.sum(axis=1, keepdims=True), support.cumsum()[:-1]
    some = some.cumsum(axis=1)[:, :-1]
    low, high = some / below, (every - some) / (len(values) - below)
    promise = strengths(some, below, every, len(values)) * (matters(low, high) | matters(high, low))
    rounded = promise + np.array([thresholds.bonus(*pair) for pair in pairwise(bins)])
    return [
        (
            row,
            rounded[row, cut],
            thresholds.between(field.name, *bins[cut : cut + 2], above=is_above),
        )
        for row, cut in enumerate(rounded.argmax(axis=1))
        if promise[row, cut] > _PROMISING
        for is_above in [bool(high[row, cut] > low[row, cut])]
    ]


def _confirm(runs: Runs, candidate: _Candidate, limit: float) -> Counts | None:
    """Its counts over the whole span, if it held on the later half and has not lapsed since."""
    when, about = candidate.when, candidate.runs
    value = when.value if isinstance(when.value, float) else runs.label_codes[when.value]
    holds = thresholds.COMPARE[when.operator](candidate.field.values[about], value)
    hit, half = candidate.hit[about], len(about) // 2
    later, whole = Counts.of(holds[half:], hit[half:]), Counts.of(holds, hit)
    if whole.hits < LEAST_UOWS or not matters(later.rate, later.other_rate) or later.chance > limit:
        return None
    users = runs.users()[about]
    if when.operator == "==" and _how_many(users[holds]) < LEAST_USERS:
        return None
    if _how_many(users[holds & hit]) < LEAST_USERS and _how_many(users) > _MANY_USERS:
        return None
    return None if has_lapsed(holds, hit) else whole


def _how_many(users: Numbers) -> int:
    return int(np.count_nonzero(np.bincount(users)))
