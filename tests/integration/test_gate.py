"""The tenant's gate on the full stack: through the server, and through maintenance."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.integration.test_repartition import misplaced
from tests.support.file_commands import File
from tests.support.holding import LIMITED, at_the_gate, released
from tests.support.maintenance import habitus, lose_the_database, publish, state_of, stop
from tests.support.story import Events

SUMS = "SELECT sum((body -> 'calls' ->> 'successes')::int) FROM state WHERE kind = $1"


def from_redis(live):
    lines = live.http.get("/metrics").text.splitlines()
    counts = (line for line in lines if line.startswith("habitus_decide_total"))
    return sum(float(line.split()[-1]) for line in counts if "mirror" in line)


def test_redis_answers_a_healthy_protected_step_and_knows_of_a_pause_or_a_rule_at_once(live):
    steps = Events(live.tenant)

    def verdict(write=steps.started):
        event = write("crm.get").event | {"id": f"s{len(steps.events)}"}
        return live.http.post("/v1/decide", json=event).json()["verdict"]

    live.rule("safe", "protect_dependency", {}, "protect", scope="tenant")
    before = from_redis(live)
    assert (verdict(), verdict(steps.completed)) == ("proceed", "proceed")
    assert from_redis(live) == before + 2
    live.send("dependency-paused", plugin="crm")
    assert verdict() == "wait"
    live.rule("no", "conditional_skip", {"step_pattern": "crm_*"}, "skip", scope="tenant")
    assert verdict() == "skip"


def test_a_slot_is_handed_from_one_waiting_client_to_the_next(live):
    live.rule("one", "parallel_limit", LIMITED, "limit", {"max_parallel": 1}, scope="tenant")
    starts = [live.started("bank.pay", user_id=f"u{number}").event for number in range(6)]

    def take_turn(start):
        about = {"uow_id": start["uow_id"], "event_id": start["id"], "wait": 20}
        command = live.http.get(f"/v1/users/{start['user_id']}/commands", params=about).json()
        turns.append((command["event_id"], command["verdict"]))
        live.http.post("/v1/decide", json=start | {"id": "end", "type": "step-completed"})

    turns = []
    with ThreadPoolExecutor(len(starts)) as pool:
        list(pool.map(take_turn, reversed(starts)))
    assert turns == [(start["id"], "proceed") for start in starts]


def test_held_steps_outlast_a_move_a_repartition_and_a_restore(deployment, tmp_path):
    story = at_the_gate()
    with File(tmp_path / "habitus.db") as file:
        file.send(*story.before)
        kinds = {row[1] for row in file.state()}
        assert kinds >= {"held", "shared_slot", "dependency_health", "unsent_successes"}
        (unsent,) = (json.loads(r[7]) for r in file.state() if r[1] == "unsent_successes")
        habitus(deployment, "move", file.path)
    assert not misplaced(deployment, 3)
    habitus(deployment, "repartition", 5)
    assert not misplaced(deployment, 5)
    assert deployment.sql(SUMS, "unsent_successes") == [(unsent["calls"]["successes"],)]
    habitus(deployment, "backup", backup := tmp_path / "held.backup")
    state = state_of(deployment)
    lose_the_database(deployment)
    habitus(deployment, "restore", backup)
    assert state_of(deployment) == state

    worker = deployment.start_worker()
    late = [story.started("crm.get", user_id=user).event for user in "abcdefghij"]
    assert {one["verdict"] for one in publish(deployment, late)} == {"wait"}
    held = {*story.held, *(event["id"] for event in late)}
    assert not held & released(deployment)
    publish(deployment, [*story.release, story.tick().event])
    assert held <= released(deployment)
    stop(worker)
    assert deployment.sql(SUMS, "unsent_successes") == [(None,)]
    assert deployment.outputs("dead-letters") == []
    assert habitus(deployment, "replay", "--snapshot", backup, "--json").json["exact"]
