"""The gate's alarms on a file. No ordinary tick comes in these tests."""

import asyncio

import pytest

from tests.support.deployment import eventually
from tests.support.embedded import FileDeployment
from tests.support.file_commands import File
from tests.support.holding import held_by_a_pause
from tests.support.story import Events

ALARMS = "SELECT due FROM state WHERE kind = 'gate_alarm'"
HELD = "SELECT 1 FROM state WHERE kind = 'held'"


@pytest.fixture
def deployment(tmp_path):
    with FileDeployment(tmp_path, clock_enabled=True, tick_seconds=3600) as own:
        yield own


@pytest.mark.parametrize("by_another", [False, True])
def test_held_starts_go_at_their_pace_whoever_resumed_them(deployment, open_story, by_another):
    story = held_by_a_pause(6)
    deployment.apply(story.events)
    resumed = story.send("dependency-resumed", plugin="crm").event

    async def stay_open(session):
        if by_another:  # which has no clock, as if it had ended
            open_story().play(resumed, refusable=False)
        else:
            await session.write(resumed)
        assert deployment.sql(ALARMS)
        await asyncio.to_thread(eventually, lambda: not deployment.sql(HELD), 10)

    deployment.connected(stay_open)
    verdicts = [one["verdict"] for one in deployment.outputs("rule-commands")]
    assert verdicts == ["wait"] * 6 + ["proceed"] * 6
    assert len(deployment.sql("SELECT 1 FROM log WHERE topic LIKE '%.to-%'")) <= 3
    deployment.command("replay", "--verify")


def test_a_long_line_is_released_in_several_transactions(tmp_path):
    story = Events()
    story.send("dependency-paused", plugin="crm")
    held = [story.started("crm.get").id for _ in range(40)]
    with File(tmp_path / "habitus.db", clock_enabled=True, page_size=2) as file:
        file.send(*story.events)
        resumed = file.send(story.send("dependency-resumed", plugin="crm").event)
        assert [one["event_id"] for one in resumed if "verdict" in one] == held[:8]
        assert file.send(story.started("crm.get", tenant="other").event)[0]["verdict"] == "proceed"
        assert file.sql(HELD)
        eventually(lambda: file.writer.ring(10) is not None and not file.sql(HELD), 10)
