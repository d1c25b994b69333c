import json
import random
from pathlib import Path

import pytest

from habitus.cli.main import run
from habitus.engine.simulator import Simulator
from habitus.memory.guidance.examples import decode_example
from habitus.memory.guidance.records import EXAMPLE_PAGES
from habitus.service.importers.learning import guidance
from habitus.service.importers.learning.timeline import Timeline
from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.reading import read_log

SAMPLE = Path(__file__).parents[3] / "examples" / "logs" / "refunds.csv"
PHOTO = "When Amount is above 100, the run included Ask for photo 17 times in 18; otherwise 0%."


@pytest.fixture
def learn(capsys):
    def learn(*arguments, status=0):
        assert run(["learn", *map(str, arguments)]) == status
        output, errors = capsys.readouterr()
        return errors if status else output

    return learn


@pytest.fixture
def orders(tmp_path):
    def orders(count, column="amount"):
        """Those above 1,000 are countersigned and then approved by a director."""
        chance, rows = random.Random(1), [f"case,activity,time,resource,{column}"]
        for case in range(count):
            amount = chance.randrange(1, 2000)
            steps = ["ask", *["countersign", "director"] * (amount > 1000), "pay"]
            start = 1_700_000_000 + 10 * case
            rows += [f"{case},{s},{start + n},u{case % 7},{amount}" for n, s in enumerate(steps)]
        (tmp_path / "orders.csv").write_text("\n".join(rows), encoding="utf-8")
        return tmp_path / "orders.csv"

    return orders


def events(text):
    return [json.loads(line) for line in text.splitlines()]


def test_guidance_leads_in_the_terminal_and_on_the_page(learn, tmp_path):
    text = learn(SAMPLE, "--failed", "Reject", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for report in (" ".join(text.split()), page):  # a terminal wraps its lines
        leading = ("Next step predicted", PHOTO, "Attributes used: Amount.", "Reject refund")
        assert max(map(report.index, leading)) < report.lower().index("later work")
    assert "60 runs: 57 completed, 3 failed." in text


def test_attributes_add_a_checkout_and_change_no_other_event_or_figure(learn):
    given, plain = events(learn(SAMPLE, "--emit")), learn(SAMPLE, "--emit", "--no-attributes")
    assert [event for event in given if event["type"] != "uow-checked-out"] == events(plain)
    assert len({event["id"] for event in given}) == len(events(plain)) + 60
    assert (given[0]["guidance_only"], list(given[0]["attributes"])) == (True, ["Amount"])
    reports = [json.loads(learn(SAMPLE, "--json", *flags)) for flags in ([], ["--no-attributes"])]
    assert [len(report.pop("guidance")["conditions"]) for report in reports] == [1, 0]
    assert reports[0] == reports[1]


def test_a_log_larger_than_the_window_has_the_streams_conditions_and_a_whole_map(
    learn, orders, monkeypatch, tmp_path, capsys
):
    monkeypatch.setenv("HABITUS_GUIDANCE_WINDOW", "96")
    log = orders(200)
    found = json.loads(learn(log, "--json", "--workflow", "orders"))["guidance"]
    assert found["remembered"] < found["process_map"]["runs"] == 200
    assert "larger than a workflow's window" in learn(log)

    asker = {"user_id": "new", "uow_id": "new", "role_id": "default", "agent_id": "orders"}
    later = [{"id": "t", "type": "tick"}, {"id": "q", "type": "uow-checked-out", **asker}]
    played = learn(log, "--emit", "--workflow", "orders") + "\n".join(map(json.dumps, later))
    (tmp_path / "events.jsonl").write_text(played)
    assert run(["simulate", "--strict", str(tmp_path / "events.jsonl")]) == 0
    assert events(capsys.readouterr().out)[-1]["guidance"] == found["conditions"] != []


def test_accuracy_is_of_the_later_cases_and_may_be_sampled(learn, orders, monkeypatch):
    log = orders(200)
    accuracy = json.loads(learn(log, "--json"))["guidance"]["accuracy"]
    assert (accuracy["runs"], accuracy["scored"]) == (60, accuracy["steps"])
    assert accuracy["rate"] > 0.95 > 0.85 > accuracy["baseline_rate"]
    monkeypatch.setattr(guidance, "MOST_SCORED", 20)
    assert f"sample of 20 of the {accuracy['steps']}" in " ".join(learn(log).split())


def test_steps_that_go_together_are_both_shown_and_names_stay_text(learn, orders, tmp_path):
    text = learn(orders(100, "<b>\u202e"), "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for report in (" ".join(text.split()), page):
        assert "included countersign" in report
        assert "included director" in report
        assert "more like it" not in report
        assert "\u202e" not in report
    assert "<b>" not in page


def test_the_examples_are_those_that_the_core_keeps(tmp_path):
    def run_of(number, *results):
        turns = [
            ({"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": tool}}]}, said)
            for tool, said in results
        ]
        answers = [[call, {"role": "tool", "content": said}] for call, said in turns]
        messages = [message for pair in answers for message in pair]
        return {"id": number, "messages": messages, "reward": number % 2, "tier": number}

    runs = [
        run_of(1, ("find", "Error"), ("find", "ok"), ("book", "Error")),
        run_of(2, ("book", "Error"), ("find", "ok"), ("book", "ok")),
    ]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    timeline = Timeline(read_log([str(tmp_path / "runs.json")], Options(attributes=("tier",))))
    simulator = Simulator()
    for event in timeline.events("default"):
        simulator.send(event)
    [page] = simulator.read("default", lambda reader: list(reader.view("").scan(EXAMPLE_PAGES)))
    kept, ours = map(decode_example, page.examples), guidance.examples_of(timeline)
    assert [(e.status, e.course) for e in kept] == [(e.status, e.course) for e in ours]
    assert [step.failed for step in ours[0].course.steps] == [False, True]


@pytest.mark.parametrize(
    ("count", "flags", "sentence"),
    [
        (1, [], "No conditions: the log has only 1 ended case."),
        (1, [], "so small that the accuracy says little"),
        (40, ["--no-attributes"], "they are found in attributes"),
        (40, ["--attribute", "activity"], "no attribute told how"),
    ],
)
def test_a_report_says_why_it_has_little_to_say(learn, orders, tmp_path, count, flags, sentence):
    text = learn(orders(count), *flags, "--html", tmp_path / "page.html")
    assert sentence in text
    assert sentence in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--attribute", "Price"], "has no column 'Price' for --attribute"),
        (["--attribute", "Amount", "--no-attributes"], "cannot go with --no-attributes"),
        (["--workflow", ""], "--workflow must have 1 to 255"),
    ],
)
def test_bad_flags_name_their_cause(learn, flags, message):
    assert message in learn(SAMPLE, *flags, status=2)
