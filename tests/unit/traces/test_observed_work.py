"""What is seen after the fact teaches, but commands nothing and holds nothing."""

from pathlib import Path

import pytest
import yaml

from habitus.memory.procedures import trails
from habitus.memory.rules.insights.offers import INSIGHTS
from habitus.memory.rules.stats import counts_of, has_streaks, profile_of
from habitus.memory.rules.types import RULE_TYPES
from habitus.memory.uows import UOWS
from tests.support.fuzzing import PROCEDURE
from tests.support.memory_story import TEAM
from tests.support.traced_story import Traced

STARTERS = Path(__file__).parents[3] / "examples/rules/starter.yaml"
RULES = yaml.safe_load(STARTERS.read_text())["rules"]
OF_LEARNING = {"uow", "stats", "step_profile", "example_page", "workflow", "trail_page", "repeats"}
OF_LEARNING |= {"entry", "pattern", "holder", "trace", "clock", "failed_step", "recoveries"}


def as_a_trace(story, path, status="COMPLETED", user="ada", uow_id=None, **options):
    """Returns what it caused, as does the other way."""
    story.trace(path, status, user, uow_id, **options)
    return story.settle()


def as_events(story, path, status="COMPLETED", user="ada", uow_id=None, **options):
    said = {"uow_id": uow_id or f"u{len(story.events)}", "user_id": user, "observed": True}
    said |= {"role_id": "buyer", "agent_id": options.get("workflow", "support")}
    outputs = []
    for word in path.split():
        name, _, code = word.partition("!")
        plugin, _, action = name.partition("_")
        step = {"id": name, "plugin": plugin, "action": action or None}
        outputs += story.started(step | {"effect": options.get("effect")}, **said)
        if code:
            outputs += story.failed(step, code, **said)
        else:
            outputs += story.completed(step, metrics={"tokens": options.get("tokens")}, **said)
    ended = story.end(status=status, **said)
    ended[:0] = outputs
    return ended


either_way = pytest.mark.parametrize("observe", [as_a_trace, as_events])


@either_way
@pytest.mark.parametrize("scope", ["user", "tenant"])
def test_no_rule_of_any_type_acts_or_is_scored_and_nothing_shared_is_touched(observe, scope):
    assert {rule["rule_type"] for rule in RULES} == set(RULE_TYPES)
    story = Traced()
    for rule in RULES:
        may_be_refused = scope == "tenant" and rule["rule_type"] == "auto_approval"
        story.send("rule-saved", rule=rule | {"scope": scope}, refusable=may_be_refused)
    story.send("dependency-paused", plugin="sms")
    story.started("video.render")  # a slot is left
    story.settle(minutes=5)
    before = story.rows()

    steps = [rule["trigger_condition"].get("step_pattern", "a").replace("*", "x") for rule in RULES]
    failing = " ".join(["geocoder_x!503"] * 25 + ["crm_x!502"] * 6)
    outputs = observe(story, f"{' '.join(steps)} {failing}", workflow="nightly-report")
    data = {"messages": [], "amount": 9000, "document_id": 1, "total": {}}
    said = {"data": data, "expects": ["messages"], "context": {"stage": "production"}}
    for name in steps if observe is as_events else ():
        for step in (name, name, {"id": name, "type": "human_approval"}):
            outputs += story.started(step, uow_id="open", observed=True, **said)
        outputs += story.completed(name, uow_id="open", observed=True, **said)
    outputs += story.settle(minutes=5)

    assert {output["type"] for output in outputs} == {"memory-changed"}
    after = story.rows()
    changed = {at[0] for at in before.keys() | after.keys() if before.get(at) != after.get(at)}
    assert changed <= OF_LEARNING
    for owner in ("ada", ""):
        view = story.read(lambda reader, owner=owner: reader.view(owner))
        counted = {r["id"]: counts_of(view, r["id"]) for r in RULES}
        assert {name: one.applied for name, one in counted.items() if one}.keys() <= {
            "two-renders-at-once"
        }
        assert not has_streaks(view)
    for step in ("video.render", "geocoder.x"):
        assert story.started(step).of("rule-command")[-1]["verdict"] == "proceed"
    assert story.started("llm.summarise", data=data).verdict == "proceed"


@either_way
def test_it_teaches_guidance_paths_profiles_and_what_is_discovered(observe):
    story = Traced()
    promoted = [observe(story, "plan crm_get", user=u, tokens=9).changes("promoted") for u in TEAM]
    assert [change["key"] for some in promoted for change in some] == ["path:plan > crm_get"]
    story.started("plan", uow_id="live", user_id="new", role_id="buyer", agent_id="support")
    view = story.check_out("new", uow_id="live").one("memory-view")
    assert [one["step"] for one in view["next"]] == ["crm_get"]
    assert list(view["memory"]) == ["path:plan > crm_get"]
    ada = story.read(lambda reader: reader.view("ada"))
    assert profile_of(ada, "crm_get").mean("tokens") == 9
    assert [trail.steps for trail in trails.latest(ada)] == [["plan", "crm_get"]]


@either_way
def test_its_failures_make_retries_that_answer_live_steps_and_insights(observe):
    story = Traced(insight_retry_recoveries=2)
    for user in TEAM[:3]:
        for _ in range(3):
            observe(story, "crm_get!503 crm_get erp_get!500 erp_get", user=user)
    assert story.failed("crm.put", "503").verdict == "retry"
    offered = story.read(lambda reader: reader.rows(INSIGHTS))
    assert {(owner, one.id) for owner, one in offered} == {
        *((user, "retry:erp_get:500") for user in TEAM[:3]),
        ("admin", "protect:crm"),
    }


@either_way
def test_a_write_that_may_have_happened_teaches_no_retry(observe):
    story = Traced(insight_retry_recoveries=2)
    for _ in range(3):
        observe(story, "bank_pay!503 bank_pay erp_put!500 erp_put sms_send!429", effect="write")
    assert story.failed("bank.get", "503").verdict == "fail"
    assert story.failed("sms.get", "429").verdict == "retry"  # it was turned away
    assert story.read(lambda reader: reader.rows(INSIGHTS)) == []


def test_repeats_of_a_costly_step_that_were_observed_propose_a_cache():
    story, said = Traced(), {"observed": True, "data": {"q": 1}}
    for number in range(12):
        story.started("llm.ask", uow_id=f"r{number}", **said)
        story.completed("llm.ask", uow_id=f"r{number}", metrics={"tokens": 9000}, **said)
    assert [one.id for _, one in story.read(lambda r: r.rows(INSIGHTS))] == ["cache:llm_ask"]


@pytest.mark.parametrize(("first", "second"), [(as_a_trace, as_events), (as_events, as_a_trace)])
def test_a_run_that_comes_both_as_a_file_and_as_spans_counts_once(first, second):
    story = Traced(retry_learn_failures=2)
    first(story, "a crm_get!503", uow_id="t", tokens=5)
    before = story.rows("stats", "error_watch", "example_page", "entry", "trail_page")
    assert not second(story, "a crm_get!503 b", uow_id="t", tokens=5)
    assert story.rows("stats", "error_watch", "example_page", "entry", "trail_page") == before


def test_a_trace_adds_nothing_to_a_run_whose_file_is_half_published():
    story, said = Traced(), {"uow_id": "t", "observed": True, "agent_id": "support"}
    story.started("a", **said)
    as_a_trace(story, "a b", uow_id="t")
    story.started("b", **said)
    story.end(**said)
    assert story.examples() == ["support ada COMPLETED: a b"]


LIVE = {"uow_id": "t", "agent_id": "live", "role_id": "clerk"}
BEGINNINGS = {
    "a checkout": lambda story: story.send("uow-checked-out", **LIVE),
    "a completion": lambda story: story.completed("a", **LIVE),
    "a procedure": lambda story: story.send("utterance", text="tidy mail", **LIVE),
    "a question": lambda story: story.approval("sign", **LIVE),
    "a second attempt": lambda story: story.started("a", attempt=2, **LIVE),
}


def left_open(story, path, **said):
    for word in path.split():
        name, _, code = word.partition("!")
        story.started({"id": name, "effect": "write"}, observed=True, **said)
        story.failed(name, code, observed=True, **said)


def live_run(begin, observe, moment, more_steps=0):
    """What its engine is told, and what is learned, if its run is also observed at that moment."""
    story, told = Traced(), []
    story.rule("one", "parallel_limit", {"step_pattern": "pay"}, "limit", {"max_parallel": 1})
    story.rule("again", "auto_retry", {"step_pattern": "x"}, "retry", {"max_attempts": 2})
    story.rule("done", "notify_on_completion", {}, "notify")
    story.send("procedure-saved", procedure=PROCEDURE)
    turns = [
        begin,
        lambda story: story.started("pay", **LIVE),
        lambda story: story.started("pay", uow_id="behind"),
        lambda story: story.failed("x", "500", **LIVE),
        lambda story: story.end(**LIVE),
        lambda story: story.send("result-flagged", uow_id="behind", refusable=True),
    ]
    for number, turn in enumerate(turns):
        if number == moment:
            many = " ".join(f"s{n}!500" for n in range(more_steps))
            observe(story, f"x!500 x!500 pay!500 {many}", uow_id="t")
        fields = ("type", "verdict", "kind", "status", "change", "key")
        told.append([[output.get(name) for name in fields] for output in turn(story)])
    story.tick()
    uow = story.read(lambda reader: reader.view("ada").get(UOWS, "t"))
    return told, story.examples(), uow.status, story.rows("path_piece", "uow_shard")


@pytest.mark.parametrize("begin", BEGINNINGS)
def test_a_uow_that_its_engine_reports_goes_as_if_nothing_had_been_observed_of_it(begin):
    undisturbed = live_run(BEGINNINGS[begin], None, None)
    assert ["rule-command", "proceed", None, None, None, None] in undisturbed[0][4]
    for observe in (as_a_trace, as_events, left_open):
        for moment in (0, 1, 2 + list(BEGINNINGS).index(begin) % 4):
            assert live_run(BEGINNINGS[begin], observe, moment) == undisturbed, (observe, moment)


@pytest.mark.parametrize("observe", [as_a_trace, left_open])
def test_a_wide_run_that_was_observed_first_leaves_no_piece_or_shard_behind(observe):
    begin = BEGINNINGS["a completion"]
    assert live_run(begin, observe, 0, more_steps=130) == live_run(begin, None, None)


def test_late_spans_leave_a_uow_alone_once_its_engine_has_reported_it():
    story = Traced()
    as_a_trace(story, "a b", uow_id="t")
    story.started("c", **LIVE)
    story.end(**LIVE)
    as_a_trace(story, "a b crm_get!503", uow_id="t")
    assert (story.examples(), story.rows("error_watch")) == (["live ada COMPLETED: c"], {})


def test_observing_does_not_keep_a_silent_uow_alive():
    story = Traced()
    story.started("a", uow_id="t")
    story.later(days=20)
    story.started("b", uow_id="t", observed=True)
    story.settle(days=11)
    assert story.read(lambda reader: reader.view("ada").get(UOWS, "t")).status == "CANCELLED"


def test_an_engine_that_reports_only_the_ending_ends_the_observed_steps():
    story = Traced()
    for name in "ab":
        story.started(name, observed=True, **LIVE)
    story.end(**LIVE)
    story.end(**LIVE | {"status": "FAILED"})
    assert story.examples() == ["live ada COMPLETED: a b"]


def test_an_observed_checkout_gives_attributes_and_a_failure_may_come_after_the_ending():
    story, said = Traced(), LIVE | {"observed": True}
    assert story.send("uow-checked-out", attributes={"plan": "free"}, **said) == []
    story.started("a", **said)
    story.end(**said)
    story.failed("a", "503", **said)
    story.end(status="FAILED", **said)
    assert story.examples() == ["live ada COMPLETED: a"]
    assert b"free" in b"".join(story.rows("example_page").values())
    assert len(story.rows("error_watch")) == 1
