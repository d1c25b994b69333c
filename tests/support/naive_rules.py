"""Random rules and events, and a slow, plain way to answer them that shares no code with ours."""

import operator
import re
from datetime import datetime
from fnmatch import fnmatchcase
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

READS = {
    "skip_on_empty": ("step-started", "step-completed"),
    "data_fallback": ("step-started", "step-completed"),
    "conditional_skip": ("step-started",),
    "rate_limit_pause": ("step-started",),
    "auto_approval": ("step-started",),
    "auto_retry": ("step-failed",),
    "use_fallback_plugin": ("step-failed",),
}
ACTIONS = [
    *(("skip_on_empty", action, {}) for action in ("continue", "continue", "skip", "stop")),
    *(("conditional_skip", action, {}) for action in ("skip", "skip_remaining")),
    *(("rate_limit_pause", "delay", {"delay_ms": delay}) for delay in (5, 50)),
    ("data_fallback", "fallback", {"default": 0}),
    ("auto_approval", "auto_approve", {}),
    ("auto_retry", "retry", {"max_attempts": 2}),
    ("use_fallback_plugin", "fallback", {"plugin": "spare"}),
]
GLOBS = ["*", "*", "a*", "*b", "a_b", "a_*", "?_?", "s1", "s?", "*_*", "b*a", "*a*", "a_a*"]
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
TESTS = [
    *({"operator": name} for name in ("empty", "empty", "empty", "not_empty", "exists")),
    *({"operator": name, "value": 5} for name in (*ORDERS, "==", "!=", "contains")),
    {"operator": "in", "value": [0, "5"]},
]
VALUES = [None, "", [], {}, 0, False, 5, 7.5, "5", "x", [5]]
TIMES = ["2026-03-02T03:00:00+00:00", "2026-03-02T14:00:00+00:00", "2026-03-06T22:30:00+00:00"]
RARE_PARTS = [
    {"error_pattern": r"5\d\d"},
    {"error_pattern": "busy|500"},
    {"context_condition": {"team": "ops"}},
    {"time_condition": {"days": ["Mon"], "timezone": "America/Chicago"}},
    {"time_condition": {"hours": {"start": 22, "end": 14}}},
]


def _rule(rng):
    rule_type, action, params = rng.choice(ACTIONS)
    trigger = dict(rng.choice(RARE_PARTS)) if rng.random() < 0.4 else {}
    if rule_type == "auto_approval" or rng.random() < 0.8:
        trigger["step_pattern"] = rng.choice(GLOBS)
    if rule_type == "skip_on_empty" or rng.random() < 0.3:
        trigger["data_pattern"] = {"field": rng.choice("xy"), **rng.choice(TESTS)}
    return {
        "id": f"r{rng.randrange(15)}",
        "rule_type": rule_type,
        "trigger_condition": trigger,
        "action": {"type": action, "params": params},
        "priority": rng.choice([1, 100, 100]),
        "agent_id": rng.choice([None, None, "bot"]),
        "status": rng.choice(["active"] * 6 + ["inactive", "shadow"]),
        "expires_at": rng.choice([None] * 5 + [TIMES[1]]),
    }


def _step(rng):
    step = {"id": rng.choice(["s1", "ab"]), "plugin": rng.choice(["a", "b", None])}
    step |= {"action": rng.choice("ab"), "type": rng.choice([None, None, "human_approval"])}
    step |= {"effect": rng.choice([None, None, "read", "write"])}
    error = {
        "code": rng.choice([None, "500", "400", "429"]),
        "message": rng.choice(["Busy", "502"]),
    }
    error |= {name: rng.choice([None, None, True, False]) for name in ("not_started", "permanent")}
    return {
        "type": rng.choice(["step-started", "step-started", "step-completed", "step-failed"]),
        "step": step,
        "attempt": rng.choice([1, 2, 3]),
        "agent_id": rng.choice([None, "bot"]),
        "context": {"team": rng.choice(["ops", "dev"])},
        "data": {field: rng.choice(VALUES) for field in "xy" if rng.random() < 0.8},
        "expects": [field for field in "xy" if rng.random() < 0.3],
        "error": error,
    }


def scene(rng, length=50):
    """Saves of rules, some replacing others, among step events."""
    return [
        {"id": f"e{n}", "user_id": "ada", "uow_id": f"u{n}", "time": rng.choice(TIMES)}
        | ({"type": "rule-saved", "rule": _rule(rng)} if rng.random() < 0.35 else _step(rng))
        for n in range(length)
    ]


def scenes():
    return st.randoms(use_true_random=True).map(scene)


def answer_of(command):
    return command["verdict"], command["rule_id"], command["delay_ms"]


def naive_answer(rules, event):
    """`rules` are in the order in which they were saved."""
    approval = event["type"] == "step-started" and event["step"]["type"] == "human_approval"
    waived, waiver, delay = [], None, 0
    latest_first = rules[::-1]
    for rule in sorted(latest_first, key=lambda r: (-r["priority"], r["agent_id"] is None)):
        action, params = rule["action"]["type"], rule["action"]["params"]
        field = rule["trigger_condition"].get("data_pattern", {}).get("field")
        if not _applies(rule, event) or field in waived or _would_harm(action, event):
            continue
        if action == "continue":
            waived.append(field)
            waiver = waiver or rule["id"]
        elif action == "delay":
            delay = max(delay, params["delay_ms"])
        elif action == "retry":
            if event["attempt"] <= params["max_attempts"]:
                return "retry", rule["id"], 1000 * 2 ** (event["attempt"] - 1)
        elif action == "auto_approve":
            if approval:
                return "approve", rule["id"], delay
        elif not (approval and action in ("skip", "fallback")):
            return action, rule["id"], delay
    if event["type"] == "step-failed":
        return "fail", None, 0
    empty = [f for f in event["expects"] if _is_empty(event["data"].get(f)) and f not in waived]
    return "ask" if empty or approval else "proceed", waiver, delay


def _would_harm(action, event):
    if event["type"] != "step-failed":
        return False
    step, error = event["step"], event["error"]
    turned_away = error["code"] == "429" if error["not_started"] is None else error["not_started"]
    is_write = step["effect"] == "write" or step["type"] == "human_approval"
    return (is_write and not turned_away) or (action == "retry" and error["permanent"])


def _applies(rule, event):
    return (
        rule["status"] == "active"
        and rule["agent_id"] in (None, event["agent_id"])
        and (rule["expires_at"] is None or rule["expires_at"] > event["time"])
        and event["type"] in READS[rule["rule_type"]]
        and all(PARTS[part](wanted, event) for part, wanted in rule["trigger_condition"].items())
    )


def _is_empty(value):
    return value in (None, "", [], {})


def _step_fits(pattern, event):
    step = event["step"]
    name = f"{step['plugin']}_{step['action']}" if step["plugin"] else step["id"]
    return fnmatchcase(name, pattern) or fnmatchcase(step["id"], pattern)


def _data_fits(pattern, event):
    field, test, wanted = pattern["field"], pattern["operator"], pattern.get("value")
    if field not in event["data"]:
        return test == "empty" and field in event["expects"]
    value = event["data"][field]
    if test in ORDERS:
        return bool(re.fullmatch(r"[\d.]+", str(value))) and ORDERS[test](float(value), wanted)
    if test == "in":
        return repr(value) in map(repr, wanted)
    return {
        "empty": _is_empty(value),
        "not_empty": not _is_empty(value),
        "exists": True,
        "==": value == wanted,
        "!=": value != wanted,
        "contains": isinstance(value, list) and wanted in value,
    }[test]


def _error_fits(pattern, event):
    if event["type"] != "step-failed":
        return False
    code, message = event["error"]["code"], event["error"]["message"]
    texts = [code or ""] + ([] if code and message.isdigit() else [message])
    return any(re.fullmatch(pattern, text, re.IGNORECASE) for text in texts)


def _time_fits(condition, event):
    zone = ZoneInfo(condition.get("timezone", "UTC"))
    local = datetime.fromisoformat(event["time"]).astimezone(zone)
    if "days" in condition:
        return local.strftime("%a") in condition["days"]
    return not condition["hours"]["end"] <= local.hour < condition["hours"]["start"]


PARTS = {
    "step_pattern": _step_fits,
    "data_pattern": _data_fits,
    "error_pattern": _error_fits,
    "time_condition": _time_fits,
    "context_condition": lambda labels, event: labels.items() <= event["context"].items(),
}
