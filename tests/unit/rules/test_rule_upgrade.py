"""Rules and steps that version 1 stored go on under this one."""

import json

import pytest

from habitus.memory.kernel.tables import Lane, Row
from tests.support.released import run_released
from tests.support.rules import kinds_stored, saved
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
rows = story.simulator.rows().items()
stored = [[*bucket, key, body.decode()] for bucket, bodies in rows for key, body in bodies.items()]
print(json.dumps({"waits": waits.id, "events": story.events, "rows": stored}))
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
    assert "slot" in kinds_stored(story)
    story.completed("job", uow_id="waits")
    assert "slot" not in kinds_stored(story)


def test_its_remembered_approvals_start_at_zero(story):
    verdicts = [story.approval("refund", data={"amount": amount}).verdict for amount in (5, -5)]
    assert verdicts == ["approve", "ask"]


def test_its_learned_retries_come_back_after_an_outage(story):
    assert saved(story.completed("crm.get"), "updated")["status"] == "active"
