"""What happens by the wall clock: ticks, the nightly jobs and the webhook."""

import time
from datetime import UTC, datetime

import pytest

from habitus.client import Habitus
from habitus.memory.guidance import conditions
from habitus.memory.rules.queries import list_questions
from habitus.schemas.times import DAY, HOUR, parse_time
from tests.support.deployment import eventually
from tests.support.embedded import FileDeployment

USERS = ["ada", "bob", "cy"]


@pytest.fixture
def deployment(tmp_path):
    with FileDeployment(tmp_path, clock_enabled=True) as own:
        yield own


def limit(story, **more):
    params = {"max_parallel": 1, **more}
    story.rule("one", "parallel_limit", {"step_pattern": "bank*"}, "limit", params)


def test_a_lease_runs_out_while_a_step_waits_and_nothing_else_happens(
    deployment, open_story, monkeypatch
):
    story = open_story()
    limit(story, lease_seconds=1)
    monkeypatch.setenv("HABITUS_TICK_SECONDS", "0.05")
    with Habitus("ada", database=deployment.path, patience_seconds=30) as habitus:
        story.started("bank.pay")
        assert habitus.step("bank", "pay")(lambda: "paid")() == "paid"
    verdicts = [command["verdict"] for command in deployment.outputs("rule-commands")]
    assert verdicts[:3] == ["proceed", "wait", "proceed"]


def test_a_question_runs_out_while_the_file_is_closed(deployment, open_story, clock):
    def questions():
        return deployment.read(lambda reader: list_questions(reader, "ada"))

    story = open_story()
    asked = story.approval("sign")
    story.file.close()
    clock.now += 7 * DAY - HOUR
    assert len(questions()) == 1
    clock.now += 2 * HOUR
    assert questions() == []
    (last,) = deployment.outputs("rule-commands")
    assert last["event_id"] == asked.id and last["verdict"] in ("stop", "reject")


def test_what_is_overdue_comes_before_the_next_event(open_story, clock):
    story = open_story()
    limit(story, lease_seconds=60)
    story.started("bank.pay")
    asked = story.approval("sign")
    clock.now += 8 * DAY
    assert story.started("bank.pay").verdict == "proceed"
    assert story.answer(asked, "approve", refusable=True).released == {}


def test_the_logs_time_does_not_follow_a_clock_that_is_set_back(deployment, open_story, clock):
    open_story().started("a")
    clock.now -= HOUR
    open_story().started("a", id="later")
    assert deployment.sql("SELECT DISTINCT timestamp FROM log") == [(clock.now + HOUR,)]


def test_a_server_and_a_worker_each_run_the_nights_and_the_webhook_and_nothing_twice(
    deployment,
    open_story,
    receiver,
):
    night = datetime.fromtimestamp(time.time() - 3600, UTC).replace(second=0, microsecond=0)
    settings = {
        "NIGHTLY_ENABLED": "true",
        "NIGHTLY_SCHEDULE_CRON": f"{night.minute} {night.hour} * * *",
        "HABITUS_NIGHTLY_POLL_SECONDS": "0.1",
        **receiver.variables(HABITUS_WEBHOOK_MAX_BACKOFF_SECONDS="0.1"),
    }
    story, alerted = open_story(), []
    story.rule("r", "alert_on_condition", {}, "alert")
    for user in USERS:
        said = {"conversation_id": "c", "role": "user", "text": "I moved to Oslo"}
        story.send("conversation-turn", user_id=user, time=parse_time(night) - 12 * HOUR, **said)

    def a_night_passes(*processes):
        def runs():
            return sum(one.log.read_text().count("ran a user's nightly jobs") for one in processes)

        before = runs()
        deployment.sql("REPLACE INTO nightly_schedule VALUES (1, ?)", parse_time(night) - HOUR)
        eventually(lambda: runs() > before and not deployment.sql("SELECT * FROM nightly_queue"))
        assert runs() == before + len(USERS)

    def stop(process):
        process.terminate()
        process.wait()

    receiver.answer = lambda output: 503
    alerted += [story.started("a").id for _ in range(3)]
    worker = deployment.start_worker(**settings)
    a_night_passes(worker)
    eventually(lambda: len(receiver.calls) > 2)
    stop(worker)
    assert worker.returncode == 0

    receiver.answer = lambda output: 204
    worker, server = (
        deployment.start_worker(wait=False, **settings),
        deployment.start_api(**settings),
    )
    eventually(worker.is_ready)
    alerted += [story.started("a").id for _ in range(30)]
    a_night_passes(worker, server)
    eventually(lambda: len(receiver.causes()) >= len(alerted), 30)
    eventually(lambda: deployment.sql("SELECT free_at FROM webhook") == [(0,)])
    stop(worker)

    alerted.append(story.started("a").id)
    a_night_passes(server)
    eventually(lambda: len(receiver.causes()) >= len(alerted), 30)
    assert receiver.causes() == alerted
    digests = [one for one in deployment.outputs("replies") if one["type"] == "daily-digest"]
    assert sorted(digest["user_id"] for digest in digests) == USERS

    erasure = story.send("user-erased", user_id="cy")
    eventually(lambda: receiver.causes()[-1] == erasure.id, 30)


def test_runs_in_quick_succession_share_one_search_for_conditions(open_story, clock, monkeypatch):
    searched = []
    monkeypatch.setattr(
        conditions, "find", lambda runs: searched.append(runs.kept().bit_count()) or []
    )
    story = open_story()
    for number in range(5):
        story.end(f"run{number}", attributes={"amount": number})
        clock.now += 100
    assert searched == []
    clock.now += 500
    story.started("read")
    assert searched == [5]
