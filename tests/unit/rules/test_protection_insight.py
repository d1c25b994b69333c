"""The insight that proposes protection for the tenant."""

import pytest

from habitus.memory.rules import queries
from habitus.memory.rules.records import TENANT
from tests.support.rules import on_step, saved

PROTECT = {"insight_id": "protect:crm", "user_id": "admin"}


def learn(story, user, step="crm.get", code="503"):
    """The insights that it causes."""
    *_, last = (story.failed(step, code, user_id=user) for _ in range(3))
    assert saved(last)["created_from"] == "shadow_agent"
    return [(n["user_id"], n["insight"]["id"]) for n in last.of("notification", kind="insight")]


@pytest.fixture
def offered(story):
    for user in ("ada", "bo", "cy"):
        learn(story, user)
    return story


def test_the_third_user_of_one_plugin_has_it_offered_once(story):
    assert learn(story, "ada") == learn(story, "ada", code="429") == learn(story, "bo") == []
    assert learn(story, "cy", "erp.get") == learn(story, "cy", "crm") == []
    names = repr({b: rows for b, rows in story.simulator.rows().items() if b[2] == TENANT})
    assert "retry_learners" in names and '"bo"' not in names
    assert learn(story, "cy") == [("admin", "protect:crm")]
    assert [learn(story, user) for user in ("di", "ed", "flo")] == [[], [], []]


def test_a_plugin_with_wildcards_in_its_name_is_protected_alone(story):
    *_, (offer,) = (learn(story, user, "c*_m_.get") for user in ("ada", "bo", "cy"))
    story.send("insight-applied", user_id="admin", insight_id=offer[1])
    assert offer[1] == "protect:c*_m_"
    assert story.failed("c*_m_.get", "500", user_id="di").verdict == "retry"
    assert story.failed("cr_m_.get", "500", user_id="di").verdict == "fail"


def test_it_is_not_offered_while_a_shared_rule_covers_the_plugin(story):
    story.rule("p", "protect_dependency", on_step("c*"), "protect", scope="tenant", status="shadow")
    assert [learn(story, user) for user in ("ada", "bo", "cy")] == [[], [], []]
    story.send("rule-deleted", rule_id="p", scope="tenant")
    assert learn(story, "di") == [("admin", "protect:crm")]


def test_applying_it_protects_everyone_and_a_second_time_undoes_no_edit(offered):
    change = offered.send("insight-applied", **PROTECT).one("rule-changed", user_id="admin")
    assert (change["rule"]["scope"], change["rule"]["created_from"]) == ("tenant", "insight")
    assert offered.failed("crm.put", "500", user_id="new").command["rule_scope"] == "tenant"
    (insight,) = offered.read(lambda reader: queries.list_insights(reader, "admin"))
    assert (insight["status"], insight["rule"]["id"]) == ("applied", change["rule"]["id"])
    off = {"rule_id": change["rule"]["id"], "scope": "tenant", "changes": {"status": "inactive"}}
    offered.send("rule-edited", **off)
    assert not offered.send("insight-applied", **PROTECT)


@pytest.mark.parametrize("wrong", [{"user_id": "ada"}, {"insight_id": "protect:erp"}])
def test_only_what_was_offered_can_be_applied_and_only_by_admin(offered, wrong):
    learn(offered, "ada", "erp.get")
    refusal = offered.send("insight-applied", refusable=True, **PROTECT | wrong).refusal
    assert refusal["reason"] == "not_found"
