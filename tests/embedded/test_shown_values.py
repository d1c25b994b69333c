"""On a file, the table `log` has Kafka's part in keeping what approvers were shown."""

from habitus.schemas.times import DAY
from tests.embedded.test_privacy import keep_up, tables_with
from tests.integration.test_shown_values import ENDINGS, ask_in_every_way, close_each, marks_in


def test_a_closed_questions_values_rest_in_the_log_alone_and_then_nowhere(
    deployment, open_story, clock, command
):
    story = open_story(clock_enabled=False)
    asked = ask_in_every_way(story)
    story.send("user-erased", user_id="somebody")  # which takes a snapshot
    assert all(
        tables_with(deployment, f"zq7shown{e}") == {"log", "state", "snapshot"} for e in ENDINGS
    )
    for ending in close_each(story, asked):
        assert tables_with(deployment, f"zq7shown{ending}") == {"log"}, ending
        command(deployment, "replay")  # from the snapshot, to the very same state

    assert marks_in(repr(deployment.stored_bytes())) == set(ENDINGS)
    clock.now += 7 * DAY + 60_000
    keep_up(story)
    assert marks_in(repr(deployment.stored_bytes())) == set()


def test_an_erased_approver_stays_only_in_the_event_that_saved_their_guard(deployment, open_story):
    story = open_story()
    story.rule("g", "require_approval", {}, "ask", {"approvers": ["zebrafish", "cy"], "quorum": 2})
    asked = story.started("pay")
    for name in ("zebrafish", "cy"):
        story.answer(asked, "approve", decided_by=name)
    story.send("user-erased", user_id="zebrafish")
    assert tables_with(deployment, "zebrafish") == {"log"}
    naming = "SELECT json_extract(CAST(value AS TEXT), '$.type') FROM log WHERE instr(value, ?)"
    assert deployment.sql(naming, b"zebrafish") == [("rule-saved",)]
    assert deployment.outputs("rule-commands")[-1]["params"] == {"decided_by": ["cy"]}
