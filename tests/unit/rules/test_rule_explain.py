import orjson

from habitus.memory.rules.commands import first_among
from habitus.memory.rules.explain import explain_step
from habitus.schemas.decode import decode_event
from tests.support.rules import on_step, skip, when_no_mails, where


def explain(story, step):
    event = decode_event(orjson.dumps(step.event), story.simulator.policy, time=0)
    first = first_among(step, event)
    return story.read(lambda reader: explain_step(reader, event, first))


def outcomes(story, step):
    return [(rule["rule_id"], rule["outcome"]) for rule in explain(story, step)["rules"]]


def reasons(story, step):
    return {rule["rule_id"]: rule["why"] for rule in explain(story, step)["rules"]}


def test_each_rule_is_told_in_the_order_in_which_it_was_tried(story):
    skip(story, "trial", "inbox_*", status="shadow", priority=6)
    when_no_mails(story, "waive", "continue", priority=5)
    when_no_mails(story, "waived", "stop", priority=4)
    skip(story, "elsewhere", "crm_*", priority=3)
    skip(story, "winner", "inbox_*", priority=2)
    skip(story, "late", "*", priority=1)
    assert outcomes(story, story.empty()) == [
        ("trial", "shadow"),
        ("waive", "acted"),
        ("waived", "passed_over"),
        ("elsewhere", "other_step"),
        ("winner", "decided"),
        ("late", "not_reached"),
    ]


def test_a_miss_names_its_cause_and_no_value(story):
    skip(story, "off", "pay", status="inactive")
    skip(story, "agent", "pay", agent_id="bot")
    skip(story, "over", "pay", expires_at="2020-01-01T00:00:00Z")
    skip(story, "bypass", "pay")
    story.rule("kind", "auto_retry", {}, "retry")
    for field in ("sum", "typo"):
        trigger = on_step("pay", data_pattern=where(field, "<", 50))
        story.rule(field, "auto_approval", trigger, "auto_approve")
    assert reasons(story, story.approval("pay", data={"sum": 7654})) == {
        "off": "it was inactive",
        "agent": "it is for the agent bot",
        "over": "it expired at 2020-01-01T00:00:00.000Z",
        "bypass": "only approve gets past an approval step",
        "kind": "auto_retry does not answer step-started",
        "sum": "data_pattern sum < 50 did not hold",
        "typo": "data_pattern typo < 50 did not hold: the field was absent",
    }


def test_it_tells_of_the_rules_as_they_stood_even_if_all_times_are_equal(story):
    steps = [story.started("a", time=0)]
    skip(story, "r", "a")
    steps.append(story.started("a", time=0))
    skip(story, "r", "b")
    steps.append(story.started("a", time=0))
    story.send("rule-deleted", rule_id="r")
    skip(story, "new", "a")
    steps.append(story.started("a", time=0))
    skip(story, "r", "a", "stop")
    assert [outcomes(story, step) for step in steps] == [
        [],
        [("r", "decided")],
        [("r", "other_step")],
        [("new", "decided")],
    ]
    assert explain(story, steps[1])["winner"]["rule"]["action"]["type"] == "skip"


def test_it_admits_when_history_no_longer_reaches(story):
    skip(story, "r", "a")
    step = story.started("a")
    for number in range(20):
        skip(story, "r", "b", priority=number)
    told = explain(story, step)
    assert (told["verdict"], told["rules"], told["winner"]["rule"]) == ("skip", None, None)


def test_the_winner_is_traced_to_the_event_that_taught_it(story):
    answer = story.answer(story.empty(), "continue")
    winner = explain(story, story.empty())["winner"]
    assert winner["origin"] == "learned from a person's answer"
    assert winner["created_by_event"] == answer.id


def test_the_failure_that_teaches_a_retry_is_explained_by_it(story):
    third = [story.failed("crm.get", "429") for _ in range(3)][2]
    assert explain(story, third)["winner"]["created_by_event"] == third.id


def test_a_promoted_winner_is_traced_to_its_role(story):
    for teacher in "abcde":
        story.answer(story.empty(user_id=teacher, role_id="clerk"), "stop")
    winner = explain(story, story.empty(role_id="clerk"))["winner"]
    assert winner["origin"] == "promoted in the role clerk"


def test_what_hung_on_past_state_is_read_off_the_command(story):
    story.rule("retry", "auto_retry", {}, "retry", {"max_attempts": 1})
    story.rule("limit", "parallel_limit", {}, "limit", {"max_parallel": 1}, priority=200)
    story.rule("pause", "rate_limit_pause", {}, "delay", {"delay_ms": 5})
    failures = [story.failed("a", uow_id="u") for _ in range(2)]
    starts = [story.started("a") for _ in range(2)]
    story.send("shadow-mode-set", enabled=True)
    shadowed = story.failed("a")
    story.send("shadow-mode-set", enabled=False)
    assert [reasons(story, failure)["retry"] for failure in failures] == [
        "it gave retry",
        "its attempts were used up",
    ]
    assert outcomes(story, starts[0])[0] == ("limit", "passed_over")
    assert outcomes(story, starts[1])[:2] == [("limit", "decided"), ("pause", "acted")]
    assert ("retry", "shadow") in outcomes(story, shadowed)
