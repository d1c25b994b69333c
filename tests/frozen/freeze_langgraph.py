"""Wrote `langgraph-0.1.0.json`: threads that version 0.1.0 left interrupted, with their events.

Only that version can write it again, with `python -m tests.frozen.freeze_langgraph`.
"""

import json
from pathlib import Path

from habitus.client import Step
from habitus.client.langgraph import HabitusMiddleware
from habitus.testing import LocalHabitus
from tests.support.graphs import APPROVAL, Agent, as_tool, dump_thread, refund_tool

FROZEN = Path(__file__).with_name("langgraph-0.1.0.json")
STEPS = {"bank_refund": APPROVAL, "mail_list": Step("mail", "list", expects_output=["mails"])}
CALLS = {"approval": ("bank_refund", {"amount": 20}), "result": ("mail_list", {})}


def interrupted(call):
    tools = [refund_tool([]), as_tool("mail_list", lambda: {"mails": []})]
    with LocalHabitus() as habitus:
        agent = Agent("sync", tools, [HabitusMiddleware(habitus, steps=STEPS)], [call])
        (pause,) = agent.start()["__interrupt__"]
        events = [{k: v for k, v in event.items() if k != "time"} for event in habitus.events()]
    return {"thread": dump_thread(agent.graph.checkpointer), "pause": pause.id, "events": events}


if __name__ == "__main__":
    frozen = {name: interrupted(call) for name, call in CALLS.items()}
    FROZEN.write_text(json.dumps(frozen, indent=1) + "\n")
