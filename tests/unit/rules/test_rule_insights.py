import pytest

from habitus.memory.rules.queries import list_insights
from tests.support.rules import kinds_stored, on_step, saved, stored_text
from tests.support.story import Story

REVIEW = {"id": "review", "type": "human_approval", "bound_by": "sum"}


def offered(caused):
    return [notice["insight"] for notice in caused.of("notification", kind="insight")]


def apply(story, insight_id, **fields):
    return story.send("insight-applied", insight_id=insight_id, **fields)


def runs(story, inputs, tokens=1000, outputs=None):
    """For each run, the insights that it earned."""
    earned = []
    for given, output in zip(inputs, outputs or ["page"] * len(inputs), strict=True):
        uow_id = story.started("fetch", data=given).event["uow_id"]
        done = story.completed("fetch", uow_id=uow_id, data=output, metrics={"tokens": tokens})
        earned.append(offered(done))
    return earned


def docs(numbers):
    return [{"doc": f"doc-{number}"} for number in numbers]


def test_ten_costly_runs_with_three_repeats_earn_a_cache_once(story):
    earned = runs(story, docs("000012345600"))
    assert [len(insights) for insights in earned] == [0] * 9 + [1, 0, 0]
    assert "doc-0" not in stored_text(story) and "page" not in stored_text(story)
    rule = saved(apply(story, earned[9][0]["id"]))
    assert (rule["created_from"], rule["created_from_insight_id"]) == ("insight", "cache:fetch")
    assert rule["action"]["params"] == {"ttl_seconds": 300, "cache_key_fields": ["doc"]}
    assert rule["priority"] == 50


@pytest.mark.parametrize(
    "history",
    [
        {"inputs": docs("0001234567")},
        {"inputs": docs("0" * 10), "tokens": 999},
        {"inputs": docs("0" * 10), "outputs": list(range(10))},
        {"inputs": [None] * 10},
    ],
    ids=["two repeats", "cheap", "changing output", "inputs unknown"],
)
def test_no_cache_is_proposed_without_the_evidence(story, history):
    assert not any(runs(story, **history))


@pytest.mark.parametrize("inputs", [[{"a": 1}, {"b": 1}] * 5, [{"ada@example.org": 1}] * 10])
def test_inputs_with_no_plain_list_of_fields_are_keyed_by_all_their_data(story, inputs):
    assert runs(story, inputs)[9][0]["rule"]["action"]["params"] == {"ttl_seconds": 300}
    assert "example.org" not in stored_text(story)


def test_a_step_that_is_cached_already_earns_no_offer(story):
    story.rule("r", "cache_result", on_step("fetch"), "cache", {"ttl_seconds": 0.5})
    assert not any(runs(story, docs("0" * 10)))


def test_what_is_kept_about_inputs_levels_off_and_goes_when_unused(story):
    def size():
        return sum(len(repr(v)) for k, v in story.simulator.rows().items() if "repeats" in k)

    runs(story, docs(range(130)))
    full = size()
    runs(story, docs(range(130, 150)))
    assert size() == full
    story.later(days=92)
    story.tick()
    assert not {"repeats", "stats"} & kinds_stored(story)


def recover(story, code="E.1", completes_in=None):
    uow_id = story.failed("sync", code).event["uow_id"]
    return offered(story.completed("sync", uow_id=completes_in or uow_id))


def test_three_recoveries_from_an_error_earn_a_retry_for_just_that_error(story):
    assert recover(story) == recover(story) == []
    assert recover(story, "E2") == recover(story, completes_in="another run") == []
    assert [insight["id"] for insight in recover(story)] == ["retry:sync:E.1"]
    assert not any(recover(story) for _ in range(3))
    assert story.failed("sync", "E.1").verdict == "fail"
    apply(story, "retry:sync:E.1")
    assert [story.failed("sync", code).verdict for code in ("E.1", "EX1")] == ["retry", "fail"]


def test_errors_that_a_rule_retries_earn_no_offer(story):
    assert not any(recover(story, "429") for _ in range(4))
    story.rule("r", "auto_retry", {}, "retry")
    assert not any(recover(story) for _ in range(3))


def test_a_uows_end_drops_its_unrecovered_failures(story):
    story.failed("sync", "E1", uow_id="u")
    story.end("u", "FAILED")
    assert "failed_step" not in kinds_stored(story)


def review(story, amount, choice="approve", **fields):
    return offered(story.answer(story.started(REVIEW, data={"sum": amount}, **fields), choice))


def test_sixty_approvals_below_every_rejection_earn_a_bounded_approval(story):
    review(story, 90)
    review(story, 80, "reject")
    assert not any(review(story, amount) for amount in [85, -1, "n/a", *range(59)])
    (insight,) = review(story, "59.5")
    assert insight["id"] == "approve:review:sum"
    assert insight["metrics"]["max_error_rate"] == 0.0487 and "4.9%" in insight["description"]
    assert review(story, 1) == []
    apply(story, insight["id"])
    verdicts = [story.started(REVIEW, data={"sum": n}).verdict for n in (0, 59.5, 59.6, -1)]
    assert verdicts == ["approve", "approve", "ask", "ask"]


@pytest.fixture
def offer():
    story = Story(insight_approvals=2)
    review(story, 5, agent_id="bot")
    assert review(story, 9, agent_id="bot")[0]["rule"]["agent_id"] == "bot"
    return story


def test_a_rejection_in_the_range_withdraws_the_offer(offer):
    review(offer, 10, "reject")
    assert offer.read(lambda reader: list_insights(reader, "ada", "open"))
    review(offer, 9, "reject")
    assert "withdrawn" in apply(offer, "approve:review:sum", refusable=True).refusal["detail"]


def test_a_dismissed_insight_can_still_be_applied_and_a_second_time_changes_nothing(offer):
    offer.send("insight-dismissed", insight_id="approve:review:sum")
    assert offer.read(lambda reader: list_insights(reader, "ada", "open")) == []
    assert saved(apply(offer, "approve:review:sum"))
    assert apply(offer, "approve:review:sum") == []


def test_only_the_user_who_was_offered_an_insight_can_apply_it(offer):
    refused = apply(offer, "approve:review:sum", user_id="bo", refusable=True)
    assert refused.refusal["reason"] == "not_found"
