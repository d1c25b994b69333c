"""Good inputs for each target to start from."""

import base64
import gzip
import json
from pathlib import Path

import yaml

from habitus.memory.procedures.templates import templates
from tests.support.fuzzing import PROCEDURE, RULE, furnishing
from tests.support.story import Events

EXAMPLES = Path(__file__).parents[2] / "examples"
STEP = {"id": "e", "type": "step-started", "user_id": "ada", "uow_id": "u", "step": {"id": "a"}}
DATA = {"amount": 12.5, "items": [{"id": "7"}], "mails": [], "note": "text"}
RESULT = {"matches": [{"id": 1, "title": "mail"}, {"id": 2}], "tasks": [{"id": 1}], "task_id": 2}
_SMALL = {"field": "amount", "operator": "<", "value": 50}
_SIMPLE_EVENTS = {
    "cache-invalidated": {"name": "edited"},
    "step-abandoned": {"uow_id": "open", "step": {"id": "pay", "callers": [{"id": "buy"}]}},
    "shadow-mode-set": {"enabled": True},
    "dependency-paused": {"plugin": "crm"},
    "dependency-resumed": {"plugin": "crm"},
    "rule-edited": {"rule_id": "retry", "changes": {"priority": 5, "expires_at": "2027-01-01"}},
    "rule-restored": {"rule_id": "retry", "version": 1},
    "insight-applied": {"insight_id": "retry:crm_get:500"},
    "insight-dismissed": {"insight_id": "retry:crm_get:500"},
    "promotion-rejected": {"role_id": "buyer", "key": "tax"},
    "procedure-deleted": {"name": "tidy"},
    "procedure-withdrawn": {"name": "tidy"},
    "shortcut-deleted": {"phrase": "morning"},
    "recall-served": {"query": "dog", "k": 3, "horizon": 5, "served": ["n30"], "bullets": []},
    "recall-feedback": {"recall_id": "r", "used": ["e31"], "harmful": ["e36"]},
    "playbook-rolled-back": {"version": 0},
    "bullet-deleted": {"bullet_id": "ret-00001"},
    "day-digested": {
        "date": "2026-03-02",
        "highlights": [{"role": "u", "text": "t", "createdAt": ""}],
    },
    "memories-compressed": {"merges": [{"places": [0, 1], "digest": "d", "text": "t"}]},
    "memories-indexed": {},
    "memories-embedded": {
        "model": "m",
        "dimensions": 3,
        "through": 2,
        "vectors": [{"place": 0, "digest": "d", "vector": "fwAA"}],
    },
    "vectors-dropped": {"model": "m"},
    "spans-observed": {
        "uow_id": "trace",
        "actor_id": "ada",
        "spans": [
            {"id": "top", "kind": "agent", "start": 1, "status": "FAILED", "attributes": {"a": 1}},
            {"id": "call", "kind": "tool", "parent_id": "top", "name": "crm_get", "plugin": "crm"}
            | {"start": 2, "end": 3, "status": "FAILED", "error": {"code": "503"}, "tokens": 5},
        ],
    },
    "user-erased": {},
}


def lines(*values):
    return "\n".join(map(json.dumps, values))


def _events():
    story = Events()
    story.send(
        "decision-made",
        request_id="approval",
        choice="approve",
        when=_SMALL,
        decided_by="ada",
        comment="Fine",
    )
    story.send("decision-made", request_id="empty", choice="continue")
    story.send("result-flagged", uow_id="ended")
    story.end("open", "FAILED", used_memory=["tax"], remediation=True, attributes={"size": 2})
    story.send("scratch-written", uow_id="open", notes={"a": [1]})
    for kind in ("memory-quarantined", "memory-released", "memory-restored", "promotion-approved"):
        story.send(kind, role_id="buyer", key="path:read > pay")
    story.send("procedure-voted", name="tidy", vote=1)
    story.send("rule-deleted", rule_id="retry")
    story.started({"id": "wire", "show": ["amount"]}, data=DATA)
    story.completed("crm.get", data=DATA, metrics={"tokens": 5, "cost_usd": 0.1})
    story.failed("crm.get", "503", uow_id="open", observed=True)
    for kind, fields in _SIMPLE_EVENTS.items():
        story.send(kind, **fields)
    story.later(days=100)
    story.tick()
    every = [{**event, "id": f"n{n}"} for n, event in enumerate(furnishing() + story.events)]
    recall = {**every[0], "id": "r", "type": "recall-served", **_SIMPLE_EVENTS["recall-served"]}
    return [lines(recall, event, every[-1]) for event in every]


def _triggers():
    trigger = {
        "step_pattern": "crm.*",
        "data_pattern": {"field": "items.0.id", "operator": "<=", "value": 10},
        "error_pattern": "429|time ?out",
        "time_condition": {"days": ["mon"], "hours": {"start": 9, "end": 17}, "timezone": "CET"},
        "context_condition": {"env": "prod"},
    }
    starters = yaml.safe_load((EXAMPLES / "rules/starter.yaml").read_text())
    rules = starters["rules"] if isinstance(starters, dict) else starters
    for rule in [{**RULE, "trigger_condition": trigger}, *rules]:
        story = Events()
        name = rule["trigger_condition"].get("step_pattern", "a").replace("*", "x")
        step = {"uow_id": "u", "data": DATA, "context": {"env": "prod"}}
        story.send("rule-saved", rule={**rule, "id": "one"})
        story.send("rule-saved", rule={**rule, "id": "two"})
        story.started(name, expects=["mails"], **step)
        story.failed(name, error={"code": "429", "message": "timeout"}, **step)
        story.completed(name, metrics={"tokens": 5, "cost_usd": 0.1}, **step)
        story.end("u")
        yield lines(*story.events)


def _procedures():
    for procedure in [PROCEDURE, *(template["procedure"] for template in templates())]:
        story = Events()
        story.send("procedure-saved", procedure=procedure)
        story.send("utterance", uow_id="run", text=procedure.get("examples", ["tidy mail"])[0])
        for number, reply in enumerate(("1", "yes"), 1):
            story.completed(f"step_{number}", uow_id="run", data=RESULT)
            story.send("utterance", uow_id="run", text=reply)
        yield lines(*story.events)


def _records():
    event = json.dumps(STEP)
    cloud = {"specversion": "1.0", "id": "c", "type": "com.acme.step-started", "time": 5}
    packed = base64.b64encode(event.encode()).decode()
    return [
        f"step-started\nhabitus-seq:7\nhabitus-time:1772445600000\n\n{event}",
        f"events\nce_specversion:1.0\nce_id:7\nce_type:a.StepStarted\nce_time:2026-03-02\n\n{event}",
        f'to-users\nhabitus-origin:[["step-failed",1,2],1772445600000]\n\n{event}',
        f"events\n\n{lines({**cloud, 'data': STEP})}",
        f"events\n\n{lines({**cloud, 'data_base64': packed})}",
    ]


def _temporal():
    ids = {"scheduledEventId": "2", "identity": "1@web@"}
    failure = {"message": "429 busy", "applicationFailureInfo": {"type": "Busy"}}
    kinds = {
        "workflowExecutionStarted": {"workflowType": {"name": "Refund"}, "identity": "1@web@"},
        "activityTaskScheduled": {"activityType": {"name": "pay"}, "taskQueue": {"name": "q"}},
        "activityTaskStarted": {**ids, "attempt": 2, "lastFailure": failure},
        "activityTaskFailed": {**ids, "failure": failure},
        "activityTaskCompleted": ids,
        "workflowExecutionSignaled": {"signalName": "approve", "identity": "bo"},
        "workflowExecutionCompleted": {},
    }
    events = [
        {"eventId": str(n), "eventTime": f"2025-01-01T00:00:0{n}.5Z", "eventType": kind}
        | {f"{kind}EventAttributes": attributes}
        for n, (kind, attributes) in enumerate(kinds.items(), 1)
    ]
    return [lines({"events": events}), lines(events)]


def _chat():
    ask = {"role": "user", "content": "Move my flight.", "timestamp": "2025-01-01T00:00:00Z"}
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find"}}]}
    result = {"role": "tool", "tool_call_id": "1", "content": "Error: 429 busy"}
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "2", "name": "book"}]}
    used = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "2", "is_error": 1}]}
    run = {"id": "r", "user": "ada", "reward": 1, "messages": [ask, call, result, call]}
    return [lines(run, run), lines([ask, use, used])]


_CSV = "".join((EXAMPLES / "logs/refunds.csv").read_text().splitlines(keepends=True)[:4])
_XES_EVENT = (
    '<event><string key="concept:name" value="pay"/><string key="org:resource" value="Zoë"/>'
    '<string key="lifecycle:transition" value="complete"/><string key="org:role" value="r"/>'
    '<date key="time:timestamp" value="2025-01-01T01:00:00+01:00"/></event>'
)
_SEEDS = {
    "events": _events,
    "triggers": _triggers,
    "procedures": _procedures,
    "records": _records,
    "globs": lambda: ["crm.*\n*.get\ncrm.get", "a?c*\\*\n*b??\nabc*", "*a*b*\n?é?\na\nb"],
    "conditions": lambda: [
        "if step_1.count > 10 and not (step_2.done or item contains 'x')",
        'step_1.kind in [a, "b", 1.5, null] or step_2 is not empty and item exists',
        "step_1.a != step_2.b",
    ],
    "times": lambda: [
        *("2026-03-02T10:00:60.5+01:00", "1772445600.25\n1772445600000", "90m", "45000,5\n1e9"),
        *("13/02/2025 10.30\n1.2.25 9:00 PM", "Mon, 3 Mar 2025 10:00 GMT+1 (CET)", "20250303"),
        *("2025年3月3日 10:00 JST", "03|2025\n%m|%Y"),
    ],
    "documents": lambda: [
        (EXAMPLES / "rules/small-claims.yaml").read_text(),
        json.dumps({"rules": [RULE]}, indent=1),
        "My rules\n---\n- &a {id: !!str 1, <<: {b: 1e3}, c: |\n    text\n  }\n- *a\n",
        "a: &a {b: [1, 0x1F, .5, ~]}\nc:\n  <<: *a\n",
    ],
    "event_files": lambda: [
        lines(STEP, {"a": '"}\\'}),
        json.dumps([STEP, STEP], indent=1),
        json.dumps(STEP, indent=1),
        json.dumps([STEP, {}]).encode("utf-16"),
        gzip.compress(lines(STEP).encode(), mtime=0),
    ],
    "csv": lambda: [
        _CSV,
        f"sep=;\r\n{_CSV.replace(',', ';')}".encode("utf-16"),
        'case\tstep\tuser\tlifecycle\ttime\n1\t"a\nb"\tbo\tstart\t45000\n1\tc\tbo\tcomplete\t45001\n',
    ],
    "xes": lambda: [
        '<?xml version="1.0" encoding="UTF-8"?><log xmlns="urn:xes"><trace>'
        f'<string key="concept:name" value="1"/>{_XES_EVENT * 2}</trace></log>'
    ],
    "temporal": _temporal,
    "chat": _chat,
}


def seeds(target):
    return [seed.encode() if isinstance(seed, str) else seed for seed in _SEEDS[target]()]
