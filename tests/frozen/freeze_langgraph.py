"""Wrote `langgraph-0.1.0.json`: threads that version 0.1.0 left interrupted, with their events.

Only that version can write it again, with `python -m tests.frozen.freeze_langgraph`.
"""

import json
from pathlib import Path

from langchain.agents.middleware import HumanInTheLoopMiddleware

from habitus.client import Step
from habitus.client.langgraph import HabitusMiddleware
from habitus.testing import LocalHabitus
from tests.support.graphs import APPROVAL, Agent, as_tool, dump_thread, refund_tool

FROZEN = Path(__file__).with_name("langgraph-0.1.0.json")
STEPS = {"bank_refund": APPROVAL, "mail_list": Step("mail", "list", expects_output=["mails"])}
REFUND, LIST = ("bank_refund", {"amount": 20}), ("mail_list", {})
# The call, and, if a reviewer is listed after habitus, the answers that it has had.
THREADS = {
    "approval": (REFUND, None),
    "result": (LIST, None),
    "approval before review": (REFUND, []),
    "review after approval": (REFUND, ["approve"]),
    "review": (LIST, []),
    "result after review": (LIST, [{"type": "approve"}]),
}


def reviewer():
    return HumanInTheLoopMiddleware(dict.fromkeys(STEPS, True), interrupt_mode="per_call")


def interrupted(call, answers):
    tools = [refund_tool([]), as_tool("mail_list", lambda: {"mails": []})]
    with LocalHabitus() as habitus:
        later = [] if answers is None else [reviewer()]
        agent = Agent("sync", tools, [HabitusMiddleware(habitus, steps=STEPS), *later], [call])
        state = agent.start()
        for answer in answers or ():
            state = agent.resume(answer)
        (pause,) = state["__interrupt__"]
        events = [{k: v for k, v in event.items() if k != "time"} for event in habitus.events()]
    return {"thread": dump_thread(agent.graph.checkpointer), "pause": pause.id, "events": events}


if __name__ == "__main__":
    frozen = {name: interrupted(*thread) for name, thread in THREADS.items()}
    FROZEN.write_text(json.dumps(frozen, indent=1) + "\n")
