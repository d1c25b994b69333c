import pytest

from tests.support.memory_story import TEAM, holders, keys, notes

RULE = "rule:inbox_list:mails"


def test_a_completed_uow_teaches_its_path(story):
    change = story.work("ada", "mail.read", "pay").one("memory-changed")
    assert change | {"id": 0, "time": 0, "caused_by": 0} == {
        "id": 0,
        "time": 0,
        "caused_by": 0,
        "tenant": "default",
        "type": "memory-changed",
        "change": "harvested",
        "role_id": "buyer",
        "context_type": "ACTOR",
        "context_id": "ada",
        "key": "path:mail_read > pay",
        "value": {"steps": ["mail_read", "pay"]},
        "confidence_score": 0.5,
    }


@pytest.mark.parametrize("status", ["FAILED", "CANCELLED"])
def test_only_a_completed_uow_teaches(story, status):
    story.work("ada", "read", "pay", status=status, insights=notes(tip=1))
    assert story.sees("ada") == {}


def test_one_step_is_no_path(story):
    assert not story.work("ada", "pay")


def test_steps_with_no_role_teach_nothing(story):
    assert not story.work("ada", "read", "pay", role_id=None, attributes={"size": "large"})


def test_each_actor_in_each_role_is_taught_their_own_steps(story):
    for step, role, actor in [
        ("read", "buyer", "ben"),
        ("open", "auditor", "ben"),
        ("quote", "buyer", "cleo"),
        ("pay", "buyer", "ben"),
        ("order", "buyer", "cleo"),
        ("sign", "auditor", "ben"),
    ]:
        story.started(step, uow_id="u", role_id=role, actor_id=actor)
    assert {(c["role_id"], c["context_id"], c["key"]) for c in story.end("u")} == {
        ("buyer", "ben", "path:read > pay"),
        ("buyer", "cleo", "path:quote > order"),
        ("auditor", "ben", "path:open > sign"),
    }


def test_a_retry_is_no_part_of_the_path(story):
    at = {"uow_id": "u", "role_id": "buyer"}
    story.started("read", **at)
    story.failed("read", **at)
    story.started("read", **at)
    story.started("pay", **at)
    story.started("pay", attempt=2, **at)
    assert keys(story.end("u")) == ["path:read > pay"]


@pytest.mark.parametrize("choice", ["approve", "reject"])
def test_an_approval_is_written_with_its_answer(story, choice):
    at = {"uow_id": "u", "role_id": "buyer"}
    story.answer(story.approval("sign", **at), choice)
    story.started("file", **at)
    assert keys(story.end("u")) == [f"path:sign={choice} > file"]


def test_an_approval_given_by_a_rule_is_written_too(story):
    at = {"role_id": "buyer", "data": {"amount": 5}}
    small = {"field": "amount", "operator": "<", "value": 10}
    story.answer(story.approval("sign", **at), "approve", remember=True, when=small)
    assert story.approval("sign", uow_id="u", **at).verdict == "approve"
    story.started("file", uow_id="u", **at)
    assert keys(story.end("u")) == ["path:sign=approve > file"]


def test_attributes_are_sorted_into_a_key_for_the_path(story):
    story.work("ada", "pay", attributes={"vendor": "X", "lines": 7.0, "new": True})
    assert story.sees("ada") == {"when:lines=7&new=true&vendor=X": {"steps": ["pay"]}}


def test_an_insight_may_name_another_role_and_actor(story):
    insights = [*notes(mine=1), {"key": "theirs", "value": 2, "role_id": "cfo", "actor_id": "ben"}]
    story.work("ada", insights=insights, actor_id="bot")
    assert story.sees("bot") == {"mine": 1}
    assert story.sees("ben", role_id="cfo") == {"theirs": 2}


def test_an_ending_with_no_role_means_the_only_role_of_its_uow(story):
    story.started("read", uow_id="u", role_id="buyer")
    assert story.end("u", insights=notes(tip=1)).one("memory-changed")["role_id"] == "buyer"


@pytest.mark.parametrize("key", ["path:a > b", "when:a=b", "rule:a:b"])
def test_an_insight_cannot_forge_a_key_that_habitus_makes(story, key):
    ended = story.work("ada", insights=[{"key": key, "value": 1}], refusable=True)
    assert ended.refusal["reason"] == "invalid_event"


def test_a_long_path_keeps_every_step_under_a_cut_key(story):
    steps = [f"step{number}" for number in range(260)]
    first = story.work("ada", *steps).one("memory-changed")
    second = story.work("ada", *steps[:-1], "other").one("memory-changed")
    assert first["value"] == {"steps": steps}
    assert len(first["key"]) == len(second["key"]) == 255
    assert first["key"] != second["key"] and first["key"][:200] == second["key"][:200]
    assert "path_piece" not in story.tables()


def test_a_long_key_may_be_named_whole_or_as_it_was_cut(story):
    whole = "k" * 300
    cut = story.teach("ada", **{whole: 1}).one("memory-changed")["key"]
    assert story.spoil("ada", whole).changes("quarantined")
    assert story.release(cut).changes("released")


def test_a_known_pattern_gains_confidence_silently(story):
    story.teach("ada", tip={"a": 1, "b": 2})
    assert not story.teach("ada", tip={"b": 2.0, "a": 1})
    assert story.confidence("ada", "tip") == 2 / 3


def test_a_new_value_replaces_the_old_and_starts_its_counts_again(story):
    story.teach("ada", tip=1)
    story.teach("ada", tip=1)
    assert story.teach("ada", tip=True).one("memory-changed")["confidence_score"] == 0.5
    assert [pattern.value for pattern in story.listed("patterns")] == [True]


def test_a_uow_counts_once_however_often_it_is_reported(story):
    ended = story.work("ada", insights=notes(tip=1) * 2)
    story.end(ended.event["uow_id"], role_id="buyer", insights=notes(tip=1))
    story.end(ended.event["uow_id"], "FAILED", role_id="buyer", used_memory=["tip"])
    assert story.confidence("ada", "tip") == 0.5


def test_a_blueprint_entry_has_the_counts_of_all_who_hold_it(story):
    for actor in [*TEAM, "ada"]:
        story.teach(actor, tip=1)
    assert story.confidence("newcomer", "tip") == 6 / 7
    story.teach("ada", tip=2)
    assert story.confidence("newcomer", "tip") == 4 / 5


def test_a_learned_rule_is_harvested_at_once_for_its_user(story):
    answered = story.answer(story.empty(role_id="buyer", actor_id="bot"), "continue")
    change = answered.one("memory-changed", change="harvested", context_id="ada")
    assert (change["key"], change["value"]) == (RULE, {"action": "continue"})


def test_a_volunteered_answer_is_harvested_only_with_a_role(story):
    answer = {"step": {"id": "list"}, "choice": "stop"}
    assert not story.send("decision-made", field="a", **answer).of("memory-changed")
    given = story.send("decision-made", field="b", role_id="buyer", **answer)
    assert keys(given.changes("harvested")) == ["rule:list:b"]


@pytest.mark.parametrize("how", ["deleted", "disabled"])
def test_giving_up_a_rule_withdraws_its_entry(story, how):
    rule = story.teach_rule("ada").one("rule-changed")["rule"]
    if how == "deleted":
        given_up = story.send("rule-deleted", rule_id=rule["id"])
    else:
        given_up = story.send("rule-saved", rule=rule | {"status": "inactive"})
    assert holders(given_up.changes("withdrawn")) == ["ada"]
    assert story.sees("ada") == {}


def test_tenants_share_no_memory(story):
    story.teach("ada", tip=1)
    assert story.sees("ada", tenant="other") == {}


def test_an_ending_that_would_write_too_much_lineage_is_refused_whole(story):
    many = [str(number) for number in range(400)]
    ending = {"insights": notes(**dict.fromkeys(many, 1)), "role_id": "buyer"}
    assert story.end("u", used_memory=many, refusable=True, **ending).refusal["reason"] == (
        "too_large"
    )
    assert len(story.end("u", **ending).changes("harvested")) == 400
