"""Wide runs and long queues, on a core whose pages are handled only when the test says so."""

import random

from habitus.schemas.policy import Policy
from tests.support.lanes import Lanes
from tests.support.rules import on_step
from tests.support.story import Caused, Events


def call(number, plugin="llm", **fields):
    return {"id": f"s{number}", "plugin": plugin, "action": "call", **fields}


def limit(story, most, plugin="llm", **fields):
    params = {"max_parallel": most, "lease_seconds": 86400}
    return story.rule(plugin, "parallel_limit", on_step(f"{plugin}_*"), "limit", params, **fields)


class Paged(Events):
    """`turns` holds the outputs of each event and of each page."""

    def __init__(self, **policy):
        super().__init__()
        self.turns = []
        self.lanes = Lanes(Policy(**policy), random.Random(0), self.turns.append)

    def play(self, event, refusable):
        accepted = self.lanes.apply(event)
        assert accepted or refusable, event
        return Caused(event, self.turns[-1] if accepted else [])

    def commands(self, since=0):
        return [o for turn in self.turns[since:] for o in turn if o["type"] == "rule-command"]

    def kinds_stored(self):
        return {bucket[0] for bucket in self.lanes.store.buckets}
