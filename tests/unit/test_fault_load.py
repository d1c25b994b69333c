"""The fault test compares two runs, so its load must be rich and must not race with itself.

And each of its checks must be able to fail.
"""

import asyncio
import random
from collections import defaultdict, deque

import orjson
import pytest

from habitus.engine.simulator import Simulator
from tests.faults import faults, results
from tests.faults.census import Census
from tests.faults.deletions import CLIENT, Record
from tests.faults.exchange import Exchange
from tests.faults.load import Load
from tests.faults.team import LIMIT, Team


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


async def teamwork(most=LIMIT, forge=lambda command: command):
    """The team's problems on the simulator, with the limit at `most` and each command forged."""
    simulator, census, over = Simulator(), Census(), asyncio.Event()

    async def send(records):
        await asyncio.sleep(0)
        for record in records:
            for output in simulator.send(orjson.loads(record.raw) | {"time": 1_772_445_600_000}):
                if output["type"] == "rule-command":
                    exchange.hear(census.add_output(orjson.dumps(forge(output))))
        if team.outcomes["bank: proceed"] > 20 and team.outcomes["retry: approve and wait"]:
            over.set()
        if team.outcomes["retry: approve and approve"]:
            over.set()

    exchange = Exchange(send)
    team = Team(exchange, 2, random.Random(1), pace=0)
    rules = team.rules()
    rules[0]["rule"]["action"]["params"]["max_parallel"] = most
    await exchange.tell(*rules)
    await team.work(over)
    return census.problems(exchange.steps) + team.slots.problems()


@pytest.mark.parametrize(
    ("most", "problem"), [(LIMIT + 1, "was exceeded"), (LIMIT - 1, "no step ever waited")]
)
async def test_a_limit_that_is_passed_or_never_reached_is_noticed(most, problem):
    assert await teamwork() == []
    (found,) = await teamwork(most)
    assert problem in found


async def test_an_approval_that_lets_both_racing_starts_go_is_noticed():
    retried = set()

    def forge(command):
        if command["verdict"] == "retry":
            retried.add(command["uow_id"])
        is_twin = command["uow_id"] in retried and command["params"].get("held_by") == "approval"
        return command | {"verdict": "approve"} if is_twin else command

    assert "approvals that were used twice" in (await teamwork(forge=forge))[0]


def test_a_deleted_rule_that_answers_is_noticed():
    record = Record()
    record.deleted_at["r"] = 10
    for way, asked_at, rule_id in (("Kafka", 9, "r"), (CLIENT, 11, "r"), (CLIENT, 12, None)):
        record.note(way, asked_at, rule_id)
    assert record.take_problems() == []
    for way in ("Kafka", CLIENT):
        record.note(way, 13, "r")
        (problem,) = record.take_problems()
        assert f"r answered through {way}" in problem


def test_every_kind_of_fault_comes_alone_and_a_slow_cure_is_noticed():
    plan = faults.draw(40, seed=1)
    assert sum(map(len, plan)) == 40
    assert {together[0] for together in plan if len(together) == 1} == set(faults.KINDS)
    timing = {"round": 1, "fault": "kill", "alone": True, "slowest": "lane 0"}
    timings = [timing | {"resumed": seconds} for seconds in (30, 30.1, 9)]
    (problem,) = results.too_slow(timings)
    assert "30.1 s" in problem and "| `kill` | 3 | 3 | 30.1 |" in results.table(timings)
