"""What guidance counts with bit sets, beside the same counted one run at a time."""

import math
import random
from collections import Counter
from itertools import pairwise

import pytest

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.bitsets import Slices, bits_of, latest, places_of
from habitus.memory.guidance.columns import Numbers, Range
from habitus.memory.guidance.cuts import Cuts
from habitus.memory.guidance.evidence import Counts, matters
from habitus.memory.guidance.examples import Course, Example, packed
from habitus.memory.guidance.junctures import Cell, Junctures, JuncturesIndex
from habitus.memory.guidance.prediction import Asker, next_steps
from habitus.memory.guidance.records import Page
from habitus.memory.guidance.tallies import tally
from habitus.memory.kernel.cache import Group, MemoryBudget
from habitus.memory.uows import PathStep

seeded = pytest.mark.parametrize("seed", range(8))


def some_of(dice, places):
    share = dice.choice([0.02, 0.5, 0.95, 1])
    return [place for place in places if dice.random() < share]


def number(dice):
    return dice.choice([0.0, 0.3, 200.0, 1e14 + 1, dice.gauss(0, 300), float(dice.randrange(400))])


def example(dice, followers):
    names = [name for _ in range(dice.randrange(4)) for name in ("a", dice.choice(followers))]
    attributes = {"amount": number(dice)} if dice.random() < 0.8 else {}
    course = Course([PathStep("", "", name) for name in names], {}, attributes)
    return Example("", 0, "ada", "COMPLETED", course)


@seeded
def test_slices_find_codes_however_they_were_added(seed):
    dice, slices, codes = random.Random(seed), Slices(), {}
    for start in range(0, 1200, 100):
        if places := some_of(dice, range(start, start + 100)):
            new = [dice.randrange(2 ** dice.choice([1, 3, start // 60])) for _ in places]
            slices.extend(places, new)
            codes |= zip(places, new, strict=True)
    among = some_of(dice, range(1300))
    bits, coded = bits_of(among), [place for place in among if place in codes]
    assert list(places_of(bits)) == among
    assert [latest(bits, n) for n in (1, 20, 2000)] == [bits_of(among[-n:]) for n in (1, 20, 2000)]
    for code in (0, 1, 5, *dice.sample(list(codes.values()), 5), 1 << 30):
        assert slices.equal(code, bits) == bits_of([p for p in coded if codes[p] == code])
        assert slices.less(code, bits) == bits_of([p for p in coded if codes[p] < code])
    counts = sorted(Counter(codes[place] for place in coded).items())
    for least in (1, 3):
        groups = [(code, some.bit_count()) for code, some in slices.groups(bits, least)]
        assert groups == [(code, count) for code, count in counts if count >= least]


@seeded
def test_junctures_are_counted_as_runs_come_and_go(seed):
    dice, junctures, examples = random.Random(seed), Junctures(), []
    followers = [f"step{n}" for n in range(90 if seed % 2 else 3)]
    for added in (300, 1, 2, 40, 300):
        for _ in range(added):
            examples.append(example(dice, followers))
            junctures.add(examples[-1])
        junctures.remove(dice.randrange(len(examples)))
        rows, amounts = (
            junctures.after[junctures.step_codes["a"], "ok"],
            junctures.numbers["amount"],
        )
        runs, nexts = set(places_of(junctures.kept())), rows.values(Cell.NEXT)
        kept = [row for row, run in enumerate(rows.runs) if run in runs]
        assert rows.of_runs(junctures.kept()) == bits_of(kept)
        some = some_of(dice, kept)
        assert rows.followers(bits_of(kept)).counts(bits_of(some)) == Counter(
            nexts[r] for r in some
        )
        assert rows.count_runs(bits_of(some)) == len({rows.runs[row] for row in some})

        sample = junctures.sample(rows, amounts, bits_of(kept[-200:]))
        centre, far = number(dice), abs(number(dice))
        for down, up in (0, 0), (0, math.inf), (math.inf, 0), (far, far):
            values = [one.course.attributes.get("amount", math.nan) for one in examples]
            inside = {run for run in runs if -down <= values[run] - centre <= up}
            wanted = Range(centre, down, up)
            assert amounts.inside(wanted, junctures.kept()) == bits_of(sorted(inside))
            counts = Counter(nexts[row] for row in kept[-200:] if rows.runs[row] in inside)
            assert Counter(sample.counts(wanted)) == counts


def best_of_every_cut(bins, hit, among, least):
    found, below = [], 0
    for (low, bits), (high, _) in pairwise(bins):
        counts = Counts.of(below := below | bits, hit, among)
        rates = sorted((counts.rate, counts.other_rate), reverse=True)
        promise = round(abs(counts.strength), 6) * matters(*rates)
        when = thresholds.between("x", low, high, above=counts.rate < counts.other_rate)
        found.append((promise + thresholds.bonus(low, high), promise, when))
    total, promise, when = max(found, key=lambda one: one[0])
    return (pytest.approx(total), when) if promise > least else None


def test_the_best_cut_is_the_best_of_all():
    dice, answers = random.Random(1), []
    for _ in range(150):
        numbers, count, edge = Numbers(), dice.choice([30, 200]), number(dice)
        for run in range(count):
            numbers.add(run, number(dice))
        rates = dice.choices([0.02, 0.15, 0.3, 0.8, 1], k=2)
        hit = bits_of([run for run, x in numbers.since(0) if dice.random() < rates[x > edge]])
        bins = list(numbers.slices().groups(among := numbers.bits()))
        answers.append(Cuts("x", bins, among).best(hit, 4))
        assert answers[-1] == best_of_every_cut(bins, hit, among, 4)
    assert 30 < answers.count(None) < 120


def test_what_is_kept_for_the_next_question_is_weighed_and_changes_no_answer():
    dice, group, index = random.Random(1), Group({}, MemoryBudget()), JuncturesIndex()
    examples = [example(dice, ["b", "c"]) for _ in range(300)]
    course, asker = Course([PathStep("", "", "a")], {}, {"amount": 200.0}), Asker("ada", "")
    index.start_from(group)
    index.update("1", Page(number=1, examples=list(map(packed, examples[:290]))))
    junctures = index.read()
    unasked = group.weight
    next_steps(junctures, course, asker)
    assert index.read() is junctures and group.weight > unasked + 16 * 300

    index.update("2", Page(number=2, examples=list(map(packed, examples[290:]))))
    anew = next_steps(tally(Junctures, examples), course, asker)
    assert next_steps(index.read(), course, asker) == anew != []

    index.update("2", None)
    index.update("1", Page(number=1, examples=list(map(packed, examples[289::-1]))))
    assert index.read() is not junctures and group.weight == unasked
