"""Finding conditions in the earlier half of a workflow's runs, and trying them on the later half.

The result depends on the remembered runs and their order alone.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.bitsets import Bits, Slices, latest
from habitus.memory.guidance.columns import Numbers, Range
from habitus.memory.guidance.cuts import Cuts
from habitus.memory.guidance.evidence import Counts, has_lapsed, matters, promises
from habitus.memory.guidance.examples import MOST_ATTRIBUTES
from habitus.memory.guidance.records import Condition, Then, When
from habitus.memory.guidance.runs import Runs

FALSE_ALARMS = 0.0005  # the most that one review is to find anything in noise
LEAST_UOWS, LEAST_USERS = 5, 2  # that must share a value before it is named
MOST_TRIED = 64  # in each span
# What has only lately begun to hold is lost among all the runs, so the latest are searched too.
_SHORTER_SPANS = (1000, 200)
_PROMISING = 4.0  # in nats
_MOST_STEPS, _MOST_APPROVALS, _MOST_VALUES, _FEW_NUMBERS = 64, 8, 256, 12
_MANY_USERS = 5  # with more, what one of them alone does is no condition


class _Field(NamedTuple):
    """`slices` are of the codes of labels, or of the bins of `numbers`."""

    name: str
    slices: Slices
    numbers: Numbers | None = None
    is_bound: bool = False


class _Study(NamedTuple):
    """Some runs, what they had, and the runs in which each `Then` came about."""

    runs: Bits
    fields: list[_Field]
    hits: dict[Then, Bits]


class _Candidate(NamedTuple):
    promise: float
    when: When
    then: Then
    field: _Field
    runs: Bits  # that it is about
    hit: Bits


class _Value(NamedTuple):
    when: When
    runs: Bits
    support: int


def find(runs: Runs) -> list[Condition]:
    """The most telling first."""
    kept = runs.kept()
    count = kept.bit_count()
    spans = [count, *(span for span in _SHORTER_SPANS if count >= 1.5 * span)]
    studies = list(_studies(runs))
    found: dict[tuple[object, ...], tuple[float, Condition]] = {}
    for span in spans if count >= 2 * LEAST_UOWS else ():
        in_span = latest(kept, span)
        candidates = [one for study in studies for one in _candidates(runs, study, in_span)]
        candidates.sort(key=lambda one: (-one.promise, *_order(one.when, one.then)))
        tried = candidates[:MOST_TRIED]
        for one in tried:
            subject = one.when.field, bool(one.field.numbers) or one.when.value, one.then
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
    fields = [_Field(name, runs.labels[name].slices()) for name in labels]
    fields += [_Field(name, runs.numbers[name].slices(), runs.numbers[name]) for name in numbers]
    steps = runs.commonest(runs.steps, kept, LEAST_UOWS, _MOST_STEPS)
    hits = {Then(step): runs.steps[step].bits() for step in steps}
    yield _Study(kept, fields, {Then(outcome="failed"): runs.failed.bits()} | hits)

    answers = {step: one for step, one in runs.answers.items() if len(one.runs) >= LEAST_UOWS}
    counts = {step: one.slices().equal(True, kept).bit_count() for step, one in answers.items()}
    for step in sorted(counts, key=lambda step: (-counts[step], step))[:_MOST_APPROVALS]:
        bounds = runs.bounds.get(step, {})
        names = runs.commonest(bounds, kept, LEAST_UOWS, MOST_ATTRIBUTES)
        own = [_Field(name, bounds[name].slices(), bounds[name], is_bound=True) for name in names]
        own += [field for field in fields if field.name not in names]
        rejected = answers[step].slices().equal(True, kept)
        yield _Study(kept & answers[step].bits(), own, {Then(step, "rejected"): rejected})


def _candidates(runs: Runs, study: _Study, in_span: Bits) -> Iterator[_Candidate]:
    """A number's conditions are about the runs that have one, and a label's about all."""
    for field in study.fields:
        about = study.runs & in_span & (field.slices.places if field.numbers else in_span)
        earlier = about ^ _later_half(about)
        total = earlier.bit_count()
        counts = {then: (hit & earlier).bit_count() for then, hit in study.hits.items()}
        if not (varying := {then: n for then, n in counts.items() if 1 < n < total}):
            continue
        values, cuts = _ways_to_part(runs, field, earlier)
        for then, every in varying.items():
            hit = study.hits[then]
            found = list(_by_value(values, hit, every, total))
            if cuts:  # so it is a number, which has one candidate
                found += filter(None, [cuts.best(hit, _PROMISING)])
                found = sorted(found, key=lambda one: one[0])[-1:]
            for promise, when in found:
                yield _Candidate(promise, when, then, field, about, hit)


def _later_half(runs: Bits) -> Bits:
    return latest(runs, (runs.bit_count() + 1) // 2)


def _ways_to_part(runs: Runs, field: _Field, among: Bits) -> tuple[list[_Value], Cuts | None]:
    """By each value that is common enough, and by a number's thresholds."""
    total = among.bit_count()
    least = max(2, total / _MOST_VALUES)
    groups: Sequence[tuple[bool | float | str, Bits]]
    if field.numbers:
        bins = list(field.slices.groups(among))
        cuts, numbers = Cuts(field.name, bins, among), field.numbers.distinct(bins, _FEW_NUMBERS)
        # A number that is not short is a measurement, or has been blurred.
        groups = [(one, bits) for one, bits in numbers if one == round(one * 1e4) / 1e4]
    else:
        cuts, labels = None, runs.label_codes.named
        groups = [(labels[code], bits) for code, bits in field.slices.groups(among, least)]
    values = [_Value(When(field.name, "==", one), bits, bits.bit_count()) for one, bits in groups]
    return [one for one in values if least <= one.support < total], cuts


def _by_value(
    values: list[_Value], hit: Bits, every: int, total: int
) -> Iterator[tuple[float, When]]:
    promise = promises(every, total)
    for when, runs, support in values:
        if (own := promise((runs & hit).bit_count(), support)) and round(own, 6) > _PROMISING:
            yield round(own, 6), when


def _confirm(runs: Runs, candidate: _Candidate, limit: float) -> Counts | None:
    """Its counts over the whole span, if it held on the later half and has not lapsed since."""
    _, when, _, field, about, hit = candidate
    if not field.numbers:
        holds = field.slices.equal(runs.label_codes[cast(bool | str, when.value)], about)
    elif when.operator == "==":
        holds = field.numbers.inside(Range(float(when.value)), about)
    else:
        holds = thresholds.passing(when, field.slices, about)
    later, whole = Counts.of(holds, hit, _later_half(about)), Counts.of(holds, hit, about)
    if whole.hits < LEAST_UOWS or not matters(later.rate, later.other_rate) or later.chance > limit:
        return None
    users = runs.users.slices()
    if when.operator == "==" and not users.has_over(LEAST_USERS - 1, holds):
        return None
    if not users.has_over(LEAST_USERS - 1, holds & hit) and users.has_over(_MANY_USERS, about):
        return None
    return None if has_lapsed(holds, hit, about) else whole
