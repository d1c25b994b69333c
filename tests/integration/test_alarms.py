"""The gate's alarms on the full stack. No ordinary tick comes in these tests."""

from tests.support.deployment import Deployment, eventually
from tests.support.holding import held_by_a_pause, released
from tests.support.maintenance import ends, habitus, publish, settled, stop

NO_TICKS = {"clock_enabled": True, "tick_seconds": 3600}


def test_held_starts_go_at_their_pace_also_after_a_restart_and_a_replay_agrees(services, tmp_path):
    story = held_by_a_pause(10)
    with Deployment(services, tmp_path, **NO_TICKS) as deployment:
        worker = deployment.start_worker()
        publish(deployment, story.events[:2])
        publish(deployment, story.events[2:])
        outputs = publish(deployment, [story.send("dependency-resumed", plugin="crm").event])
        at_once = sum(one["type"] == "rule-command" for one in outputs)
        eventually(lambda: len(released(deployment)) > at_once, 10)
        stop(worker)
        assert len(released(deployment)) < len(story.held)

        deployment.start_worker()
        eventually(lambda: released(deployment) == set(story.held), 15)
        settled(deployment)
        alarms = [one for one in deployment.outputs("to-roles") if one.get("kind") == "Sweep"]
        assert 2 <= len(alarms) <= 2 * len(story.held)
        idle = ends(deployment)
        habitus(deployment, "replay", "--verify")
        assert ends(deployment) == idle
