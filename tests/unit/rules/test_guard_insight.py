"""The insight that proposes a guard for amounts that people often reject."""

import orjson
import pytest

from habitus.memory.rules import queries
from habitus.memory.rules.insights.guards import PROPOSED_GUARDS
from habitus.memory.rules.transfer import checked_rules
from habitus.schemas.decode import decode_event
from habitus.schemas.policy import Policy
from habitus.service.backtest import Backtest
from tests.support.claims import approve_all, ask, claims
from tests.support.rules import on_step, saved, where
from tests.support.story import Caused, Story

ID = "guard:billing/approve/amount"


class Quick(Story):
    """With one core, for the longer histories."""

    def play(self, event, refusable):
        caused = Caused(event, self.simulator.send(event))
        assert refusable or not caused.of("dead-letter")
        return caused


@pytest.fixture
def quick():
    return Quick(guidance_window=64)


def listed(story):
    return story.read(lambda reader: queries.list_insights(reader, "admin"))


def state(story):
    (insight,) = listed(story)
    return insight["status"], insight["rule"]["trigger_condition"]["data_pattern"]["value"]


def apply(story, insight_id=ID, **fields):
    return story.send("insight-applied", **{"user_id": "admin", "insight_id": insight_id} | fields)


def backtest(story, rule):
    trial = Backtest(checked_rules(rule, Policy()), Policy())
    for event in story.events:
        trial.play(decode_event(orjson.dumps(event), Policy(), time=0))
    return trial.report()["guards"][0]


def test_it_is_offered_with_its_backtest_and_acts_only_once_applied(story):
    (insight,) = claims(story)
    assert (insight["id"], insight["title"]) == (
        ID,
        "Have a person look at approve when amount is above 10,000",
    )
    assert insight["description"].endswith(
        "of the latest 60 approval steps it would have asked about 18, and people rejected 18 of "
        "those. They rejected 0 of the other 42."
    )
    approve_all(story)
    assert ask(story, 20_000).verdict == "approve"
    assert saved(apply(story))["created_from_insight_id"] == ID
    assert [ask(story, amount).verdict for amount in (10_000, 10_001)] == ["approve", "ask"]
    assert ask(story, 20_000).one("decision-request")["shown"] == {"amount": 20_000}
    assert ask(story, 20_000, agent_id="travel").verdict == "approve"
    assert state(story) == ("applied", 10_000)


@pytest.mark.parametrize("how", ["answer", "rule", "tenant", "enforced"])
def test_nothing_approves_above_the_threshold_and_all_still_does_below(quick, how):
    claims(quick)
    apply(quick)
    if how == "answer":
        quick.answer(ask(quick, 5), "approve", remember=True, when=where("amount", "<", 10**6))
    else:
        scope = "user" if how == "rule" else "tenant"
        approve_all(quick, scope=scope, enforced=how == "enforced", priority=10**9)
    assert [ask(quick, amount).verdict for amount in (9_999, 10_001)] == ["approve", "ask"]


def test_it_holds_where_only_the_ending_names_the_workflow(quick):
    (insight,) = claims(quick, agent_id=None, ending={"agent_id": "billing"})
    assert insight["description"].startswith("In every workflow")
    apply(quick)
    approve_all(quick)
    assert ask(quick, 20_000, agent_id=None).verdict == "ask"


def test_the_backtest_of_its_rule_agrees_with_its_own_figures():
    story = Quick()
    claims(story)
    for amounts in ([20_000, 15_000, 900], ["unknown"], [50]):  # asked again, with no number, ...
        uow_id = f"claim of {amounts}"
        for amount in amounts:
            story.answer(ask(story, amount, uow_id=uow_id), "reject")
        story.end(uow_id)
    approve_all(story)
    story.end(ask(story, 40_000).event["uow_id"])  # ... and approved by a rule
    assert claims(story, 10) == []
    (insight,) = listed(story)
    counts, guard = insight["metrics"]["backtest"], backtest(story, insight["rule"])
    assert counts == {
        "approvals": 75,
        "matched": 24,
        "matched_rejected": 23,
        "missed_rejected": 2,
        "undecided": 1,
    }
    assert (guard["questions"], guard["undecided"]) == (24 + 1, 1)


@pytest.mark.parametrize(
    ("step", "field", "agent_id"),
    [
        ("pay*[?]\\", "a.b", "eu/billing 100%"),
        ("x" * 1000, "f" * 1000, "w" * 255),
        ("ok\x1b[2J\n\u202e", "é #?", None),
    ],
    ids=["glob", "long", "controls"],
)
def test_any_names_make_a_rule_for_that_step_alone(quick, step, field, agent_id):
    names = {"step": step, "field": field, "agent_id": agent_id}
    (insight,) = claims(quick, **names)
    assert insight["id"].isprintable() and len(insight["id"]) <= 255
    assert backtest(quick, insight["rule"])["questions"] == 18
    apply(quick, insight["id"])
    approve_all(quick)
    assert [ask(quick, amount, **names).verdict for amount in (5, 20_000)] == ["approve", "ask"]
    assert ask(quick, 20_000, **names | {"step": "pay_[x]\\"}).verdict == "approve"


def test_a_dotted_field_is_a_path_into_the_data():
    class Nested(Quick):
        def started(self, step, data, **fields):
            return super().started(step, data={"claim": {"sum": data["claim.sum"]}}, **fields)

    story = Nested()
    apply(story, claims(story, field="claim.sum")[0]["id"])
    approve_all(story)
    assert [ask(story, n, field="claim.sum").verdict for n in (5, 20_000)] == ["approve", "ask"]


def test_a_rule_that_nobody_could_save_is_not_offered(quick):
    assert claims(quick, step="ask bo@example.org") == listed(quick) == []
    assert quick.read(lambda reader: reader.counts(PROPOSED_GUARDS)) == {}


@pytest.mark.parametrize(("bound", "offers"), [(5_000, 0), (10_000, 0), (20_000, 1)])
def test_it_is_not_offered_beside_an_enforced_guard_that_asks_as_much(quick, bound, offers):
    trigger = on_step("appr*", data_pattern=where("amount", ">", bound))
    quick.rule("g", "require_approval", trigger, "ask", scope="tenant", enforced=True)
    assert len(claims(quick)) == offers


def test_only_the_admin_applies_it_and_a_second_time_undoes_no_edit(quick):
    claims(quick)
    for wrong in ({"user_id": "ada"}, {"insight_id": "guard:billing/approve/other"}):
        assert apply(quick, refusable=True, **wrong).refusal["reason"] == "not_found"
    rule = {"rule_id": saved(apply(quick))["id"], "scope": "tenant"}
    quick.send("rule-edited", **rule, changes={"status": "inactive"})
    assert claims(quick, 90, limit=5_000) == claims(quick, 90, limit=10**6) == []
    assert not apply(quick) and state(quick) == ("applied", 10_000)
    quick.send("rule-deleted", **rule)
    assert saved(apply(quick))["trigger_condition"]["data_pattern"]["value"] == 10_000


def test_it_follows_the_history_and_tells_once_a_month_at_most(quick):
    assert len(claims(quick)) == 1
    assert claims(quick, 90, limit=5_000) == [] and state(quick) == ("open", 5_000)
    assert claims(quick, 90, limit=10**6) == [] and state(quick)[0] == "withdrawn"
    assert "withdrawn" in apply(quick, refusable=True).refusal["detail"]
    assert claims(quick, 90) == [] and state(quick) == ("open", 10_000)
    quick.later(days=31)
    assert claims(quick, 90, limit=10**6) == [] and state(quick)[0] == "withdrawn"
    quick.later(days=31)
    quick.tick()
    assert listed(quick) == [] and len(claims(quick, 90)) == 1


def test_one_that_was_dismissed_stays_so_and_is_applied_as_it_is_listed(quick):
    claims(quick)
    quick.send("insight-dismissed", user_id="admin", insight_id=ID)
    assert claims(quick, 90, limit=10**6) == claims(quick, 90, limit=5_000) == []
    assert state(quick) == ("dismissed", 5_000)
    assert saved(apply(quick))["trigger_condition"]["data_pattern"]["value"] == 5_000


def test_nothing_is_left_once_the_examples_have_gone(quick):
    claims(quick)
    for _ in range(3):
        quick.later(days=100)
        quick.tick()
    assert listed(quick) == [] and "guard:" not in repr(quick.simulator.rows())


def test_a_tenant_keeps_no_more_proposals_than_it_may_have_rules():
    story = Quick(max_rules_per_user=2)
    assert [len(claims(story, agent_id=agent_id)) for agent_id in "abc"] == [1, 1, 0]
    assert story.read(lambda reader: reader.counts(PROPOSED_GUARDS)) == {"": 2}
