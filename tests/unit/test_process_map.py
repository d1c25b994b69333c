"""A workflow's process map, its picture, and the accuracy of its next steps."""

import random
from itertools import combinations

import pytest

from habitus.cli import guidance_text
from habitus.engine.simulator import Simulator
from habitus.memory.guidance import queries
from habitus.memory.guidance.accuracy import accuracy
from habitus.memory.guidance.examples import Course, Example
from habitus.memory.guidance.junctures import Junctures
from habitus.memory.guidance.prediction import Asker, next_steps
from habitus.memory.guidance.process_map import HandOver, Step, process_map
from habitus.memory.guidance.tallies import tally
from habitus.memory.uows import PathStep
from habitus.schemas.policy import Policy
from habitus.service.guidance import captions, page, picture, summary
from tests.support.audits import claims


def run(names, status="COMPLETED", approvals=None):
    """A name that ends in "!" failed."""
    steps = [PathStep("", "ada", name.rstrip("!"), name.endswith("!")) for name in names]
    return Example("id", 0, "ada", status, Course(steps, approvals or {}, {}))


def wanderings(seed, runs=60):
    dice = random.Random(seed)
    names = [f"{n} {'Wide name_' * dice.randrange(9)}" for n in range(dice.randint(1, 34))]
    return [
        run(dice.choices(names, k=dice.randrange(8)), dice.choice(["COMPLETED", "FAILED"]))
        for _ in range(runs)
    ]


def test_the_endings_in_a_terminal_add_up_to_the_runs():
    runs = [run("a", status) for status in ("COMPLETED", "FAILED", "CANCELLED", "CANCELLED")]
    first, *_ = guidance_text.figures(process_map(runs), accuracy(runs))
    assert first == "4 runs: 1 completed, 1 failed, 2 cancelled."


def test_a_run_counts_once_for_a_step_however_often_it_comes():
    whole = process_map(
        [run(["a!", "a", "a", "b"], "FAILED", {3: "reject"}), run("ab"), run("", "CANCELLED")]
    )
    assert (whole.runs, whole.completed, whole.failed) == (3, 1, 1)
    assert whole.steps == [Step("a", 2, 4, 1, 0, 1, 0.5), Step("b", 2, 2, 0, 1, 1, 0.5)]
    assert whole.hand_overs == [
        HandOver(None, "a", 2, 2, 1, 0.5),
        HandOver("a", "a", 2, 1, 1, 1),
        HandOver("a", "b", 2, 2, 1, 0.5),
        HandOver("b", None, 2, 2, 1, 0.5),
        HandOver(None, None, 1, 1, 0, 0),
    ]


def test_names_that_never_repeat_are_bounded_and_the_page_says_what_is_left_out():
    runs = [run(["open", f"x{number}", f"y{number}"]) for number in range(600)]
    whole = process_map(runs)
    assert (len(whole.steps), whole.steps_left_out, whole.steps[0].name) == (200, 1001, "open")
    assert len(whole.hand_overs) + whole.hand_overs_left_out == 1801
    html = page.render(whole, [], accuracy(runs, most=10))
    assert "of 1,201 steps" in html and "1,001 rarer ones are left out" in html
    assert "An even sample of 10 of the 360" in html


@pytest.mark.parametrize("runs", [[], [run("")], [run(" ")]])
def test_a_page_is_drawn_with_nothing_to_score(runs):
    assert "Nothing was scored" in page.render(process_map(runs), [], accuracy(runs))


@pytest.mark.parametrize("seed", range(25))
def test_nothing_in_a_picture_lies_on_a_box_or_outside(seed):
    drawn = picture.draw(process_map(wanderings(seed)))
    boxes = [(*box.middle, box.width / 2, box.height / 2) for box in drawn.boxes]
    labels = [(*arrow.label_at, arrow.label_width / 2, 6) for arrow in drawn.arrows]
    for x, y, across, down in boxes + labels:
        assert across <= x <= drawn.width - across and down <= y <= drawn.height - down
    for a, b in [*combinations(boxes, 2), *((box, label) for box in boxes for label in labels)]:
        assert abs(a[0] - b[0]) >= a[2] + b[2] or abs(a[1] - b[1]) >= a[3] + b[3]
    heights = {box.step.name: box.middle.y for box in drawn.boxes if box.step}
    for arrow in drawn.arrows:
        one = arrow.hand_over
        assert arrow.goes_back == (heights.get(one.source, 0) >= heights.get(one.target, 1e9))


def test_long_names_that_differ_at_the_end_can_be_told_apart():
    one, other = (captions.lines_of("very_long " * 30 + end) for end in ("one", "other"))
    assert one != other and len(one) == 3


def test_a_failure_rate_is_marked_only_beyond_chance():
    whole = process_map(
        [run("ab", "FAILED")] * 9 + [run("ac", "FAILED")] + [run("a")] * 40,
    )
    assert [step.name for step in whole.steps if captions.is_risky(step, whole)] == ["b"]


def test_conditions_are_grouped_by_when_but_no_failure_is_folded_under_a_step():
    def condition(value, **then):
        return {"when": {"field": "f", "operator": "==", "value": value}, "then": then}

    a, b, c = condition(1, step="a"), condition(True, step="a"), condition(1, step="b")
    failure = condition(1, outcome="failed")
    assert summary.grouped([a, b, failure, c]) == [[a, c], [b], [failure]]


@pytest.mark.parametrize("window", [None, 1, 5, 30])
def test_accuracy_is_that_of_predicting_each_run_afresh_from_those_before(window):
    dice = random.Random(window or 0)
    runs = [run(dice.choices("abc", k=dice.randrange(6))) for _ in range(60)]
    hits, plain = [], []
    for number in range(42, 60):
        before, steps = runs[:number][-(window or 60) :], runs[number].course.steps
        junctures = tally(Junctures, before)
        texts = ["".join(step.name for step in one.course.steps) for one in before]
        for place in range(1, len(steps)):
            last, truth = steps[place - 1].name, steps[place].name
            found = next_steps(junctures, Course(steps[:place], {}, {}), Asker("ada", "ada"))
            hits.append(bool(found) and found[0].step == truth)
            after = [t[at + 1] for t in texts for at in range(len(t) - 1) if t[at] == last]
            plain.append(max(sorted(after), key=after.count, default=None) == truth)
    found = accuracy(runs, window)
    assert (found.scored, found.hits, found.baseline_hits) == (len(hits), sum(hits), sum(plain))


def test_a_sample_does_not_fall_in_step_with_runs_of_one_length():
    found = accuracy([run(["a", "b", f"new {number}"]) for number in range(200)], most=60)
    assert (found.steps, found.scored) == (120, 60) and 0.4 < found.rate < 0.6


def test_the_list_reads_one_page_of_a_workflow():
    simulator, read = Simulator(Policy()), []
    for event in claims("default"):
        simulator.send(event)

    def query(reader):
        rows = reader.rows
        reader.rows = lambda *args, **options: read.extend(found := rows(*args, **options)) or found
        return queries.list_workflows(reader, limit=10)

    [found] = simulator.read("default", query)
    assert [page.number for _, page in read] == [3]
    assert found.last_run_at.startswith("2026-03-02T10:04:00")
