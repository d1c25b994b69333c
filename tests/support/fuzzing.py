"""What a fuzzer cannot guess: a tenant with something of every kind, and the names of it all."""

import copy
import re

from habitus.schemas.rules import EXAMPLE_RULE
from tests.support.story import Events

PROCEDURE = {
    "name": "tidy",
    "trigger_pattern": "tidy (?P<query>.+)",
    "workflow": {
        "steps": [
            {"action": "search_tasks", "required": ["query"], "capture_result": "matches"},
            {"action": "confirm_selection", "capture_result": "task"},
            {"action": "delete_task", "use_captured": {"task_id": "step_2.task.id"}},
        ]
    },
}
RULE = {**EXAMPLE_RULE, "id": "retry"}
KNOWN = {
    "user_id": ["ada"],
    "actor_id": ["ada"],
    "role_id": ["buyer"],
    "uow_id": ["open", "ended"],
    "rule_id": ["retry"],
    "request_id": ["approval", "empty"],
    "event_id": ["approval", "empty"],
    "insight_id": ["retry:crm_get:500"],
    "key": ["tax", "path:read > pay"],
    "name": ["tidy"],
    "phrase": ["morning"],
    "query": ["the dog"],
    "version": [1],
    "bullet_id": ["ret-00001"],
    "template": ["find-and-complete"],
    "trace_id": ["trace"],
    "type_name": ["rule-saved"],
}
AWKWARD = [
    *(None, True, 0, -1, 0.5, 2**31, 2**63, 10**30, 1e308, "", " ", "\x00", "\ud800", "a/b", "("),
    *("x" * 5000, "0000-00-00", "9999-12-31T23:59:59Z", [], [None], [[]], {}, {"": None}),
]
_DEEP = 80


def furnishing():
    story = Events()
    story.send("rule-saved", rule=RULE)
    story.send("procedure-saved", procedure=PROCEDURE)
    story.send("procedure-published", procedure=PROCEDURE)
    story.send("utterance", uow_id="talk", text='When I say "morning", tidy mail')
    story.send("utterance", uow_id="talk", text="morning")
    story.send("uow-checked-out", uow_id="open", role_id="buyer")
    story.approval("sign", id="approval", uow_id="open")
    story.empty(id="empty", uow_id="open", role_id="buyer")
    story.send("uow-checked-out", uow_id="ended", role_id="buyer")
    story.send("scratch-written", uow_id="ended", notes={"total": 70})
    # With no time it ends now, and so can still be flagged.
    story.end("ended", time=None, role_id="buyer", insights=[{"key": "tax", "value": "Y"}])
    story.send("decision-made", step={"id": "a"}, field="b", choice="continue")
    for number, actor in enumerate(("ada", "bo", "cy", "di", "ed")):
        story.work(actor, "read", "pay")
        story.failed("crm.get", "500", uow_id=f"flaky{number}")
        story.completed("crm.get", uow_id=f"flaky{number}")
        story.send("conversation-turn", conversation_id="c", role="user", text=f"{actor} has a dog")
    bullet = {"section": "retrieval_strategies", "words": "Prefer recent turns"}
    story.send("playbook-evolved", base_version=0, operations=[{"op": "ADD", "bullet": bullet}])
    trigger = {
        "step_pattern": "wire",
        "data_pattern": {"field": "sum", "operator": ">", "value": 5},
    }
    terms = {"approvers": ["bo@example.org"], "escalate_to": ["cy"], "escalate_after_seconds": 9}
    story.rule("pair", "require_approval", trigger, "ask", terms | {"show": ["a.b"]})
    span = {"id": "trace", "kind": "job", "name": "load", "start": 1}
    story.send("spans-observed", uow_id="trace", spans=[span])
    return [{k: v for k, v in event.items() if k != "tenant"} for event in story.events]


def bodies(operation):
    """Good bodies for a route whose schema only says that it takes an object."""
    if re.search("/(events|decide)$", operation.path):
        return furnishing()
    if re.search(r"/procedures(/\{name\})?$", operation.path):
        return [PROCEDURE]
    if re.search("/(rulebook|backtest)$", operation.path):
        return [[RULE], {"rules": [RULE]}]
    content = operation.definition.raw.get("requestBody", {}).get("content", {})
    return content.get("application/json", {}).get("schema", {}).get("examples", [])


def with_known_names(values, dice):
    if not isinstance(values, dict):
        return values
    return {k: dice.choice(KNOWN[k]) if k in KNOWN else value for k, value in values.items()}


def spoiled(body, dice):
    """A copy with one value, at any depth, replaced by an awkward one."""
    holder = [copy.deepcopy(body)]
    parent, key = dice.choice(list(_places(holder)))
    parent[key] = dice.choice([*AWKWARD, _nested(_DEEP)])
    return holder[0]


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _nested(depth):
    return [_nested(depth - 1)] if depth else []
