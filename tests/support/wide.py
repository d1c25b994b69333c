"""Wide runs and long queues, on a core whose pages are handled only when the test says so."""

import random
from contextlib import contextmanager
from unittest.mock import patch

from habitus.memory import ordered, shards
from habitus.memory.rules import starts
from habitus.schemas.policy import Policy
from tests.support.lanes import Lanes
from tests.support.rules import on_step
from tests.support.story import Caused, Events

ONLY_IN_WIDE_WORK = {"uow_shard", "key_node", "twin", "waiter_inside"}
ONLY_IN_WIDE_WORK |= {"user_backlog", "user_job", "cache_emptying"}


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


def bustle(story, chance, events=300, ids=12):
    """A few runs whose steps wait, nest, repeat and end in every way, under changing rules."""
    story.rule("retry", "auto_retry", on_step("db_*"), "retry", auto_disable=False)
    story.rule("cache", "cache_result", on_step("web_*"), "cache", {"invalidate_on": ["news"]})
    story.rule("pause", "rate_limit_pause", on_step("llm_*"), "delay", {"delay_ms": 1})
    limit(story, 2)
    limit(story, 2, "db")
    begun, asked, runs = [], [], ["a", "b"]
    for _ in range(events):
        luck, where = chance.random(), {"uow_id": chance.choice(runs), "role_id": "buyer"}
        if luck < 0.55 or not begun:
            number = chance.randrange(ids)
            step = call(number, ("llm", "db", "web")[number % 3])
            where["attempt"] = chance.choice([None, None, None, 1, 2])
            if begun and chance.random() < 0.3:
                caller, its = chance.choice(begun)
                step["callers"] = [{"id": caller["id"], "uow_id": its["uow_id"]}]
            step |= chance.choice([{}] * 6 + [{"effect": "write"}, {"type": "human_approval"}])
            data = {"mails": [number] * (chance.random() > 0.2)}
            event = story.started(step, data=data, expects=["mails"], **where).event
            begun.append((step, where))
            asked += [event] if "type" in step or not data["mails"] else []
        elif luck < 0.88:
            step, where = begun.pop(chance.randrange(len(begun)))
            ending = chance.choice(["completed", "completed", "failed", "abandoned"])
            error = {"code": "503"} if ending == "failed" else None
            story.step(f"step-{ending}", step, error=error, **where)
        elif luck < 0.94 and asked:
            event = asked.pop(chance.choice([0, -1]))
            choices = ["approve", "reject"] if event["data"]["mails"] else ["continue", "once"]
            answer = {"request_id": event["id"], "choice": chance.choice(choices)}
            story.send("decision-made", remember=False, refusable=True, **answer)
        elif luck < 0.96:
            limit(story, chance.choice([1, 2, 3, 20]), chance.choice(["llm", "db"]))
        elif luck < 0.965:
            story.send("rule-deleted", rule_id=chance.choice(["llm", "db"]), refusable=True)
        elif luck < 0.975:
            story.send("cache-invalidated", name="news")
        elif luck < 0.99:
            story.end(where["uow_id"], chance.choice(["COMPLETED", "FAILED"]))
            runs[runs.index(where["uow_id"])] += chance.choice(["", "+", "+"])
        else:
            story.later(days=chance.choice([0.5, 2, 8, 40]))
            story.tick()


@contextmanager
def cramped():
    """Whatever can leave a UOW's row, or get a B+ tree, does so at once."""
    with (
        patch.multiple(shards, MOST_IN_A_UOW=1, _MOST_IN_A_SHARD=3),
        patch.multiple(ordered, _MOST_LOADED=1, _MOST_IN_A_NODE=2),
        patch.object(starts, "_MOST_IN_PLACE", 1),
    ):
        yield
