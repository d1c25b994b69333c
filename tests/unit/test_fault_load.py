"""The fault test compares two runs, so its load must be rich and must not race with itself."""

import random
from collections import defaultdict, deque

import orjson

from habitus.engine.simulator import Simulator
from tests.faults.census import Census
from tests.faults.load import Load


def simulated(rounds):
    simulator, census = Simulator(), Census()
    for line, record in enumerate(record for records in rounds for record in records):
        for output in simulator.feed(record.raw, line):
            census.add_output(orjson.dumps(output))
    for bucket, bodies in simulator.rows().items():
        for key, body in bodies.items():
            census.add_row(*bucket, key, body)
    return census


def user_by_user(records, dice):
    queues = defaultdict(deque)
    for record in records:
        queues[record.user_id].append(record)
    return [record for queue in dice.sample(list(queues.values()), len(queues)) for record in queue]


def test_no_count_depends_on_how_users_interleave():
    load, dice = Load(6000, rounds=6, seed=1), random.Random(1)
    census = simulated(load.rounds)
    assert census.problems(load.steps) == []
    assert simulated(user_by_user(one, dice) for one in load.rounds).differences(census) == []

    verdicts = "proceed ask wait retry fail skip stop use_cached approve reject"
    changes = "harvested promoted quarantined released archived purged"
    assert census.outputs.keys() >= {
        *(f"rule-command {verdict}" for verdict in verdicts.split()),
        "dependency-changed",
        *(f"memory-changed {change}" for change in changes.split()),
        *(f"procedure-step {status}" for status in ("call", "confirm", "done", "failed")),
        *(f"dead-letter {reason}" for reason in ("malformed", "invalid_rule", "unknown_request")),
    }
    assert "dead-letter internal_error" not in census.outputs
    assert any(str(answer[2]).startswith("rule:") for answer in census.answers.values())


def test_a_lost_event_and_a_second_answer_are_noticed():
    load = Load(500, rounds=1, seed=1)
    (records,) = load.rounds
    lost = next(record for record in reversed(records) if record.type == "step-started")
    census = simulated([[record for record in records if record is not lost]])
    assert "no first answer: 1" in census.problems(load.steps)[0]
    assert census.differences(simulated(load.rounds))

    census, command = Census(), Simulator().feed(lost.raw, 1)[0]
    for delay in (0, 0, 1):
        census.add_output(orjson.dumps(command | {"delay_ms": delay}))
    twice, two_bodies = census.problems({(command["tenant"], command["event_id"])})
    assert "several first answers: 1" in twice and "two bodies: 1" in two_bodies
