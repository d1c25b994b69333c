"""The gate's alarms on a file. No ordinary tick comes in these tests."""

import asyncio

import pytest

from tests.support.embedded import FileDeployment
from tests.support.holding import held_by_a_pause

ALARMS = "SELECT due FROM state WHERE kind = 'gate_alarm'"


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
        async with asyncio.timeout(10):
            while deployment.sql("SELECT 1 FROM state WHERE kind = 'held'"):
                await asyncio.sleep(0.05)

    deployment.connected(stay_open)
    verdicts = [one["verdict"] for one in deployment.outputs("rule-commands")]
    assert verdicts == ["wait"] * 6 + ["proceed"] * 6
    assert len(deployment.sql("SELECT 1 FROM log WHERE topic LIKE '%inbox'")) <= 3
    deployment.command("replay", "--verify")
