"""A seeded day of work, whose end state does not depend on how different users interleave."""

import random
from collections import Counter

import orjson

from habitus.engine.simulator import Simulator
from habitus.memory.roles.records import ENTRIES as TABLE
from tests.support.story import Events

PATHS = [("read", "pay"), ("read", "check", "pay"), ("read", "reject"), ("check", "read", "pay")]
ENTRIES = "SELECT role_id, context_id, key, confidence_score FROM workflow_role_attributes"


def workload(runs, users=24, seed=1):
    """Each user's answers depend on the order of that user's events, across four topics."""
    dice, story = random.Random(seed), Events()
    for number in range(runs):
        user = {"user_id": f"user{dice.randrange(users)}"}
        if number % 3 == 0:
            asked = story.empty(f"inbox{number}", **user)
            story.answer(asked, dice.choice(["continue", "stop"]))
            story.empty(f"inbox{number}", **user)
            story.failed("crm.get", "429", **user)
        story.work(user["user_id"], *dice.choice(PATHS), role_id=f"role{dice.randrange(3)}")
    return story.events


def simulated(events):
    """The commands by id, and the entries as `ENTRIES` gives them."""
    simulator = Simulator()
    outputs = [output for event in events for output in simulator.send(event)]
    rows = simulator.read("default", lambda reader: reader.rows(TABLE))
    entries = Counter((role, e.context_id, e.key, e.confidence_score) for role, e in rows)
    return by_id(o for o in outputs if o["type"] == "rule-command"), entries


def by_id(outputs):
    """A redelivered output must be the very same."""
    found = {}
    for output in outputs:
        assert found.setdefault(output["id"], output) == output
    return found


def parse_lines(text):
    return [orjson.loads(line) for line in text.splitlines()]
