"""Seeded events of every kind, and what the simulator makes of them, to hold other drivers to."""

import json
import random
from functools import cache

from habitus.engine.simulator import Simulator
from habitus.schemas.policy import Policy
from tests.fuzz.seeds import seeds
from tests.support.fuzzing import spoiled
from tests.support.marked import PERSON, POLICY, be_traced, live_a_life, work_with_colleagues
from tests.support.story import Story
from tests.support.workload import workload

THRESHOLDS = {**POLICY, "page_size": 9, "hash_key": "the same key for every driver"}
_GARBAGE = [b"[1]", b'{"id": "cut", "user_id": "ada", "step', b"\xff\xfe", b"{}"]


@cache
def mixture(seed):
    """Several stories shuffled together, with repeats, bad events, ticks and erasures."""
    dice, life = random.Random(seed), Story(**POLICY)
    live_a_life(life)
    be_traced(life)
    work_with_colleagues(life, long_run=12)
    kinds = [json.loads(lines.splitlines()[1]) for lines in seeds("events")]
    elsewhere = [event | {"tenant": "other"} for event in workload(4, users=2, seed=seed)]
    stories = [life.events, kinds, workload(9, users=3, seed=seed), elsewhere]
    turns = [iter(story) for story in stories]
    order = [turn for turn, story in zip(turns, stories, strict=True) for _ in story]
    dice.shuffle(order)

    raws, time = [], life.events[0]["time"]
    for number, turn in enumerate(order):
        event = next(turn)
        time = event.get("time", time)  # each driver has its own default
        more = {"id": f"more{number}", "time": time}
        raws.append(_raw(event | {"time": time}))
        if (chance := dice.random()) < 0.08:
            raws.append(dice.choice(raws))
        elif chance < 0.16 and isinstance(bad := spoiled(event, dice), dict):
            raws.append(_raw(bad | more))
        elif chance < 0.18:
            raws.append(dice.choice(_GARBAGE))
        elif chance < 0.21:
            raws.append(_raw({"type": "tick", **more}))
        elif chance < 0.26 and number > 0.8 * len(order):
            user = dice.choice([PERSON, "bo", "user1"])
            raws.append(_raw({"type": "user-erased", "user_id": user, **more}))
    return raws


@cache
def simulated(seed, *then):
    """Each event's outputs, and the rows at the end."""
    simulator, raws = Simulator(Policy(**THRESHOLDS)), [*mixture(seed), *then]
    outputs = [comparable(simulator.feed(raw, n)) for n, raw in enumerate(raws, 1)]
    buckets = simulator.rows().items()
    return outputs, {(*b, key): json.loads(row) for b, rows in buckets for key, row in rows.items()}


def comparable(outputs):
    """A dead letter says where and when its driver read the event."""
    own = ("id", "source", "time")
    return [
        {k: v for k, v in one.items() if k not in own} if one["type"] == "dead-letter" else one
        for one in outputs
    ]


def rows_of(deployment):
    rows = deployment.sql("SELECT kind, tenant, owner, grp, key, CAST(body AS text) FROM state")
    return {row[:5]: json.loads(row[5]) for row in rows}


def _raw(event):
    return json.dumps(event).encode()
