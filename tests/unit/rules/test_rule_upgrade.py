"""Rules and steps that version 1 stored go on under this one."""

import json

import pytest

from habitus.memory.kernel.tables import Lane, Row
from habitus.memory.rules.stats import profile_of
from tests.support.released import run_released
from tests.support.rules import kinds_stored, on_step, rule_of, saved
from tests.support.story import Story

EARLIER = """
import json
from tests.support.story import Story

story = Story()
story.rule("r", "parallel_limit", {"step_pattern": "job*"}, "limit", {"max_parallel": 1})
story.started("job", uow_id="runs")
waits = story.started("job", uow_id="waits")
when = {"field": "amount", "operator": "<=", "value": 50}
story.answer(story.approval("refund"), "approve", remember=True, when=when)
for number in range(12):
    for attempt in (1, 6):
        story.failed("crm.get", "503", uow_id=f"outage{number}", attempt=attempt)
story.rule("map", "parallel_limit", {"step_pattern": "map*"}, "limit", {"max_parallel": 70})
story.rule("pause", "rate_limit_pause", {"step_pattern": "map*"}, "delay", {"delay_ms": 1})
long = {"uow_id": "long", "role_id": "buyer"}
mapped = [story.started(f"map{number}", **long).id for number in range(300)]
asked = [story.empty(**long).id for _ in range(150)]
signed = story.approval("sign", **long).id
for _ in range(2):
    story.failed("flaky", **long)
story.rule("tell", "escalate_on_failure", {"step_pattern": "bank"}, "escalate", {"after": 2})
story.failed("bank")
story.completed("report", metrics={"cost_usd": 4})
rows = story.simulator.rows().items()
stored = [[*bucket, key, body.decode()] for bucket, bodies in rows for key, body in bodies.items()]
ids = {"waits": waits.id, "mapped": mapped, "asked": asked, "signed": signed}
print(json.dumps({**ids, "events": story.events, "rows": stored}))
"""


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with_its_own_stories = folder / "habitus"
    return json.loads(run_released(folder, "-c", EARLIER, cwd=with_its_own_stories).stdout)


@pytest.fixture
def story(earlier):
    story = Story()
    story.events += earlier["events"]
    story.later(minutes=5)
    rows = [Row(tuple(row[:5]), Lane("user", 0), row[5].encode(), None) for row in earlier["rows"]]
    for simulator in (story.simulator, story._forgetful):
        simulator.source.store(rows)
    return story


@pytest.mark.parametrize("ending", ["step-completed", "step-started", "uow-completed"])
def test_its_slots_are_given_back_and_its_waiters_go_on(story, earlier, ending):
    caused = story.step(ending, "job", uow_id="runs", status="COMPLETED")
    assert caused.released == {earlier["waits"]: "proceed"}
    story.end("runs")
    story.end("long")
    assert "slot" in kinds_stored(story)
    story.completed("job", uow_id="waits")
    assert "slot" not in kinds_stored(story)


def test_its_remembered_approvals_start_at_zero(story):
    verdicts = [story.approval("refund", data={"amount": amount}).verdict for amount in (5, -5)]
    assert verdicts == ["approve", "ask"]


def test_its_learned_retries_come_back_after_an_outage(story):
    assert saved(story.completed("crm.get"), "updated")["status"] == "active"


def test_its_long_run_goes_on_in_shards(story, earlier):
    mapped = earlier["mapped"]
    for number in range(100):
        caused = story.completed(f"map{number}", uow_id="long")
        assert caused.released == {mapped[70 + number]: "proceed"}
    assert len(story.simulator.rows()["uow", "default", "ada", ""]["long"]) < 6000
    assert list(story.send("rule-deleted", rule_id="map").released) == mapped[170:]
    story.rule("again", "auto_retry", on_step("flaky"), "retry", {"max_attempts": 2})
    assert story.failed("flaky", "503", uow_id="long").verdict == "fail"  # its third attempt
    story.end("long")
    assert rule_of(story, "pause")["success_count"] == 300


@pytest.mark.parametrize(("question", "choice"), [("asked", "continue"), ("signed", "approve")])
def test_the_questions_of_its_long_run_are_answered(story, earlier, question, choice):
    waiting = earlier["asked"] if question == "asked" else [earlier["signed"]]
    caused = story.send("decision-made", request_id=waiting[0], choice=choice)
    assert list(caused.released) == waiting


def test_its_long_run_ends_and_leaves_only_the_other_runs_steps(story):
    assert not story.end("long").released
    story.end("waits")
    story.end("runs")
    assert not kinds_stored(story) & {"slot", "waiter", "uow_shard", "key_node", "path_piece"}


def test_its_counts_profiles_and_streaks_go_on(story):
    before = rule_of(story, "pause")["applied_count"]
    story.started("map", uow_id="new")
    assert (before, rule_of(story, "pause")["applied_count"]) == (300, 301)
    assert story.failed("bank").of("notification", kind="escalation")
    story.completed("report", metrics={"cost_usd": 2})
    assert story.read(lambda r: profile_of(r.view("ada"), "report").mean("cost_usd")) == 3
    assert not kinds_stored(story) & {"step_profile", "streak"}


def test_its_streaks_are_erased_with_their_user(story):
    assert "streak" in kinds_stored(story)
    story.send("user-erased")
    assert "streak" not in kinds_stored(story)


def test_its_open_approval_is_for_its_own_user(story, earlier):
    answer = {"request_id": earlier["signed"], "choice": "approve"}
    refused = story.send("decision-made", decided_by="bo", refusable=True, **answer)
    assert refused.refusal["reason"] == "forbidden"
    (command,) = story.send("decision-made", **answer).of("rule-command")
    assert (command["verdict"], command["params"]) == ("approve", {"decided_by": ["ada"]})
