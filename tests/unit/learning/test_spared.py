"""What `habitus learn` says that protection, retries and caching would have spared."""

import base64
import json
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.spared import World, compare
from habitus.cli.main import run
from habitus.engine.simulator import Simulator
from habitus.schemas.policy import Policy
from habitus.service.importers.learning.timeline import Timeline
from habitus.service.importers.logs.model import SECOND, Ending, Log, Step, StepEvent
from habitus.service.importers.sparing.spared import estimate

EXAMPLES = Path(__file__).parents[3] / "examples" / "logs"


def call(at, code=None, *, name="crm_get", case=None, user="ada", takes=1, error=(), **fields):
    kind, error = (
        ("step-failed", {"code": code, **dict(error)}) if code else ("step-completed", None)
    )
    ended = StepEvent(kind, round((at + takes) * SECOND), 1, error, fields.pop("tokens", None))
    fields = {"effect": "read", "plugin": name.partition("_")[0]} | fields
    return Step(case or f"c{at}", name, user, "desk", round(at * SECOND), 1, (ended,), **fields)


def spared(*steps, **policy):
    """A case fails if any of its steps does."""
    log = Log(list(steps))
    for step in sorted(steps, key=lambda step: bool(step.later_events[-1].error)):
        ended = step.later_events[-1]
        log.endings[step.case] = Ending(
            "FAILED" if ended.error else "COMPLETED", ended.time, step.actor
        )
    return estimate(log, Timeline(log), Policy(**policy))


def test_the_promise_comes_true_for_a_fleet_that_then_runs_under_the_rules():
    outages = ("crm", 40, 60), ("crm", 120, 300), ("bank", 330, 380)
    compared = compare(World(seconds=420, rate=0.3, users=4, outages=outages), seed=1)
    for promised, true in compared.values():
        for figure in promised.keys() & {"runs", "calls", "seconds", "tokens", "waiting_seconds"}:
            assert promised[figure] == pytest.approx(true[figure], rel=0.1, abs=4), figure
    assert compared["protection"][1]["runs"] > 2 * compared["retries"][1]["runs"] > 20
    assert compared["caching"][1]["tokens"] > 10_000


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([call(0, "503", effect="write"), call(5)], "may have written"),
        ([call(0, "429", error={"permanent": True}), call(15)], "failed for good"),
        ([call(0, "404"), call(5)], "refused"),
        ([call(0, "ValueError"), call(5)], "not known to be the dependency's"),
        ([call(0), call(5, "503")], "not seen to work again"),
        ([call(0, "503"), call(300)], "not seen to work again"),
        ([call(0, "503", takes=30), call(5)], "not seen to work again"),
        ([call(0, "503"), call(5, name="crm_other")], "not seen to work again"),
        ([call(0), call(2, "500"), call(5)], "not seen to work again"),
    ],
)
def test_what_is_never_counted_as_a_rescue(steps, why):
    for found in spared(*steps)[:2]:
        assert (found.savings, found.total) == ([], {})
        assert why in next(iter(found.not_counted))


def test_retries_that_all_fail_before_the_engines_own_spare_no_time():
    story = [("step-failed", 5, 1, {"code": "503"}), ("step-started", 305, 2, None)]
    story += [("step-completed", 310, 2, None)]
    events = tuple(StepEvent(kind, at * SECOND, *rest) for kind, at, *rest in story)
    step = Step("c", "crm_get", "ada", "desk", 0, 1, events, plugin="crm", effect="read")
    assert spared(step).retries.savings == []
    # If the dependency is back within the rule's reach, the engine's whole wait is spared.
    assert spared(step, call(6)).retries.total["seconds"] == 300


@pytest.mark.parametrize("first", [call(0, "503"), call(0, "429", effect="write")])
def test_a_rescue_needs_a_success_within_reach(first):
    for found in spared(first, call(20))[:2]:
        assert (found.total["steps"], found.total["runs"]) == (1, 1)
        assert 19 <= found.total["waiting_seconds"] < 65


def test_a_lone_failure_is_owned_up_to_and_a_wait_beyond_the_log_is_not_counted():
    far = call(30, "503", error={"retry_after_ms": 1e12})
    total = spared(call(0, "503"), call(2), far, call(40)).retries.total
    assert (total["steps"], total["steps_failed_alone"]) == (1, 1)
    assert total["waiting_seconds"] < 60


def test_an_unknown_effect_is_owned_up_to_and_follows_the_setting():
    steps = call(0, "503", effect=None), call(5)
    assert spared(*steps).retries.total["runs_of_unknown_effect"] == 1
    assert not spared(*steps, unknown_effect="write").retries.savings


@pytest.mark.parametrize(
    ("other", "runs"),
    [
        (call(11, name="mail_send", case="c10"), 0),  # it went on, and failed for something else
        (call(10, "404", name="erp_get", case="c10"), 0),
        (call(9.9, "ToolError", name="tool", case="c10", takes=1.2, plugin=None), 1),
    ],
)
def test_a_run_is_spared_only_if_it_failed_for_what_is_rescued(other, runs):
    total = spared(call(10, "503"), other, call(15)).retries.total
    assert (total["steps"], total["runs"]) == (1, runs)


def test_a_held_write_is_spared_and_calls_that_succeeded_wait_for_the_probe():
    failing = [call(at, "503", user=f"u{at % 3}") for at in range(100)]
    writes = [call(at, "503", effect="write") for at in (0.5, 50.5)]
    found = spared(*failing, *writes, *map(call, range(100, 200))).protection
    assert found.not_counted == {"that may have written": 1}
    assert found.total["runs"] == 101
    assert found.total["calls_held_back"] > 80
    assert found.total["successes_waiting_seconds"] > found.total["successes_delayed"] > 0


def test_a_cache_is_one_users_for_five_minutes_and_never_for_a_write():
    def read(at, **fields):
        return call(at, **{"digest": "d", "tokens": 10} | fields)

    reads = read(0), read(0.5), read(9, user="bo"), read(20, digest="e"), read(200), read(400)
    writes = [
        read(at, name=f"crm_{kind}", effect=kind)
        for at in (1, 3)
        for kind in ("write", "idempotent")
    ]
    found = spared(*reads, *writes).caching
    assert found.total == {"calls": 1, "calls_of_unknown_effect": 0, "seconds": 1, "tokens": 10}
    assert found.not_counted == {"of a step that writes": 2}


def test_the_core_is_asked_in_proportion_to_the_log_however_long_its_silences(monkeypatch):
    sent, send = Counter(), Simulator.send
    monkeypatch.setattr(Simulator, "send", lambda *both: sent.update("e") or send(*both))
    spared(*[call(day * 86_400 + at, "503") for day in range(3) for at in range(10)])
    assert 100 < sent["e"] < 900
    sent.clear()
    spared(call(0, "503"), *map(call, range(5, 2000)))
    assert sent["e"] < 30


@pytest.fixture
def learn(tmp_path, capsys):
    def learn(log, *options):
        if not isinstance(log, Path):
            (tmp_path / "log").write_text(json.dumps(log))
        path = log if isinstance(log, Path) else tmp_path / "log"
        assert run(["learn", str(path), *map(str, options)]) == 0
        return capsys.readouterr().out

    return learn


def test_a_log_that_cannot_tell_says_so_once_and_has_no_figures(learn):
    assert learn(EXAMPLES / "refunds.csv").count("would spare is not known") == 1
    for found in json.loads(learn(EXAMPLES / "refunds.csv", "--json"))["spared"].values():
        assert (found["can_tell"], found["total"]) == (False, {})


def test_the_report_has_a_rule_that_can_be_saved_and_names_stay_text(learn, tmp_path):
    table = (EXAMPLES / "tasks.csv").read_text().replace(",crm,", ",<b>c*m,")
    (tmp_path / "tasks.csv").write_text(table)
    said = learn(tmp_path / "tasks.csv", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    found = json.loads(learn(tmp_path / "tasks.csv", "--json"))["spared"]["protection"]
    for text in (said, page):
        assert f"Protection would have spared {found['total']['runs']} failed runs" in text
        assert "protect_dependency" in text
    assert "<b>" not in page
    rule = found["savings"][0]["rule"]
    assert rule["trigger_condition"] == {"step_pattern": r"<b>c\*m_*"}
    event = {"id": "1", "type": "rule-saved", "user_id": "admin", "time": "2025-01-01T00:00:00Z"}
    assert Simulator().send(event | {"rule": rule})[0]["type"] == "rule-changed"


def test_a_chat_repeats_a_call_if_its_arguments_and_result_are_the_same(learn):
    def use(name, arguments, result):
        used = {"id": "1", "function": {"name": name, "arguments": arguments}}
        answer = {"role": "tool", "tool_call_id": "1", "content": result}
        return [{"role": "assistant", "tool_calls": [used]}, answer]

    talk = use("find", '{"a": "secret", "b": 2}', "x") + use("find", '{"b":2,"a":"secret"}', "x")
    talk += use("find", "{}", "y") + use("seats", "{}", "9") + use("seats", "{}", "8")
    runs = [{"id": name, "messages": talk} for name in "12"]
    found = json.loads(learn(runs, "--json"))["spared"]
    assert [(one["name"], one["calls"]) for one in found["caching"]["savings"]] == [("find", 2)]
    assert found["caching"]["total"] == {"calls": 2, "calls_of_unknown_effect": 2}
    assert not found["retries"]["can_tell"]
    started = json.loads(learn(runs, "--emit").splitlines()[0])
    assert (started["step"], started.get("data")) == ({"id": "find"}, None)


def test_a_history_tells_its_payloads_apart_and_what_is_not_to_be_retried(learn):
    def history(second, given, ending, **details):
        payloads = {"payloads": [{"data": base64.b64encode(given.encode()).decode()}]}
        events = [
            ("workflowExecutionStarted", {"originalExecutionRunId": f"r{second}"}),
            ("activityTaskScheduled", {"activityType": {"name": "quote"}, "input": payloads}),
            (f"activityTask{ending}", {"scheduledEventId": "2", "result": payloads, **details}),
            (f"workflowExecution{ending}", {}),
        ]
        return [
            {"eventId": n, "eventType": kind, "eventTime": f"2025-01-01T00:00:{second + n:02}Z"}
            | {f"{kind}EventAttributes": attributes}
            for n, (kind, attributes) in enumerate(events, 1)
        ]

    def failure(**more):
        return {"applicationFailureInfo": {"type": "ConnectionError", **more}}

    histories = [
        history(0, "a", "Failed", failure=failure()),
        history(1, "b", "Failed", failure=failure(nonRetryable=True)),
        *(history(10 + 5 * n, given, "Completed") for n, given in enumerate("cdc")),
    ]
    found = json.loads(learn(histories, "--json"))["spared"]
    assert (found["retries"]["total"]["runs"], found["caching"]["total"]["calls"]) == (1, 1)
    assert found["retries"]["not_counted"] == {"refused or failed for good": 1}
