"""What the commands and the client make of traces and of observed events."""

from datetime import UTC, datetime, timedelta

import orjson
import pytest

from habitus.client import Habitus
from habitus.testing import LocalHabitus
from tests.support.deployment import as_lines
from tests.support.file_commands import File
from tests.support.maintenance import habitus
from tests.support.rules import on_step, written
from tests.support.traced_story import Unplayed


@pytest.fixture
def file(tmp_path):
    with File(tmp_path / "habitus.db") as own:
        yield own


@pytest.fixture
def story():
    story = Unplayed()
    story.now = datetime.now(UTC) - timedelta(minutes=5)
    return story


def test_traces_lists_what_has_come_and_shows_the_steps_of_one(file, story):
    story.trace("plan crm_get!503 crm_get mail_send!\x1b[2J", uow_id="abc", effect="read")
    story.settle()
    story.job("task", "COMPLETED", "dag")
    file.send(*story.events)
    settles = (story.now + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    listed = file.run("traces", COLUMNS="200")
    assert [line.split() for line in listed.stdout.splitlines()] == [
        ["ID", "WORKFLOW", "USER", "STATUS", "SPANS", "STEPS", "STATE"],
        ["dag", "dag", "etl", "COMPLETED", "1", "1", "settles", "after", settles],
        ["abc", "support", "ada", "COMPLETED", "5", "3", "settled"],
    ]
    assert "are not listed: 1" in listed.stderr
    assert "a step of dag" in file.run("traces", "task", COLUMNS="200").stdout
    shown = file.run("traces", "ABC").stdout
    assert "crm_get buyer read COMPLETED 2 503" in " ".join(shown.split())
    assert "\x1b" not in shown
    assert file.run("traces", "abc", "--json").json["steps"][1]["errors"] == ["503"]
    assert "no trace of this id" in file.run("traces", "abc", "--tenant", "x", status=2).stderr


def test_a_backtest_plays_each_run_once_from_the_log_or_a_file_and_none_of_the_erased(file, story):
    story.started("crm.get", uow_id="live")
    story.trace("crm_get", uow_id="live")
    story.trace("plan crm_get", uow_id="only-traced")
    story.trace("crm_get", uow_id="imported", person="bo")
    for uow_id, user_id in (("imported", "bo"), ("live", "ada")):
        story.started("crm.get", uow_id=uow_id, user_id=user_id, observed=True)
    story.trace("crm_get", uow_id="of-the-erased", person="cy")
    story.job("crm_get", "COMPLETED")
    story.tenant = "other"
    story.trace("crm_get crm_get", uow_id="only-traced")
    story.tenant = "default"
    story.send("user-erased", user_id="etl")
    file.send(*story.events)
    rules, events = file.folder / "rules.json", file.folder / "events.jsonl"
    rules.write_bytes(orjson.dumps([written("r", "conditional_skip", on_step("crm_*"), "skip")]))
    story.send("user-erased", user_id="cy")
    events.write_bytes(as_lines(story.events))

    def skipped(*options):
        report = habitus(file, "backtest", rules, "--json", *options).json
        return sorted((one["user_id"], one["uow_id"]) for one in report["differences"])

    runs = [("ada", "live"), ("ada", "only-traced"), ("bo", "imported")]
    logged = ("--since", "1h", "--database", file.path)
    assert skipped(*logged) == [*runs, ("cy", "of-the-erased")]
    assert skipped(*logged, "--user", "ada") == runs[:2]
    assert skipped("--events", events, "--tenant", "default") == runs
    assert skipped("--events", events, "--tenant", "other") == [runs[1]] * 2


def test_explain_says_that_no_rule_was_tried_on_an_observed_event(file, story):
    observed = story.started("a", observed=True)
    assert file.send(*story.events) == []
    (events := file.folder / "events.jsonl").write_bytes(as_lines(story.events))
    for source in (("--database", file.path), ("--events", events)):
        assert (
            "no rule was tried" in habitus(file, "explain", observed.id, *source, status=2).stderr
        )


@pytest.mark.parametrize("is_simulated", [False, True])
def test_the_client_publishes_observed_events_and_is_refused_a_decision_on_one(
    tmp_path, is_simulated, caplog
):
    failure = {"type": "step-failed", "step": {"id": "a"}, "error": {"code": "503"}}
    client = (
        LocalHabitus(user_id="ada") if is_simulated else Habitus("ada", database=tmp_path / "d")
    )
    with client:
        assert client.decide(failure | {"uow_id": "u", "observed": True}) is None
        assert "gets no command; publish it" in caplog.text
        client.publish(failure | {"uow_id": "v", "observed": True})
        assert client.decide(failure | {"uow_id": "w"}).verdict == "fail"  # the second of three
        assert client.decide(failure | {"uow_id": "x"}).verdict == "retry"


@pytest.mark.parametrize("is_settled", [False, True])
def test_an_erasure_reaches_traces_in_the_file_and_in_a_backup_from_before(file, story, is_settled):
    story.trace("a " * 150, person="zenobia")
    kept = story.trace("a b")
    if is_settled:
        story.settle()
    file.send(*story.events)
    file.sql("DELETE FROM log")  # as its retention would, so that only the state names her
    file.run("backup", backup := file.folder / "before.backup")
    assert file.holds("zenobia")
    file.run("erase", "zenobia", "--yes")
    assert not file.holds("zenobia")
    file.run("restore", backup, "--replace", "--accept-loss")
    assert not file.holds("zenobia")
    assert file.run("traces", kept, "--json").json["user_id"] == "ada"
