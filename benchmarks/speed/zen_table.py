"""A user's rules as a GoRules ZEN decision table, in which the first row that holds answers."""

from datetime import datetime
from zoneinfo import ZoneInfo

import orjson
import zen

from benchmarks.speed.load import Answer
from habitus.schemas.envelope import Json

# Cheap and telling columns come first, since a row is left at its first false cell.
_INPUTS = ("step", "kind", "plan", "team", "day", "hour", "berlin_day", "error", "data")
_OUTPUTS = ("verdict", "rule_id", "delay_ms")
_STARTS, _ENDS, _FAILURES = '"step-started"', '"step-completed"', '"step-failed"'
_READS = {
    "skip_on_empty": f"{_STARTS}, {_ENDS}",
    "data_fallback": f"{_STARTS}, {_ENDS}",
    "alert_on_condition": f"{_STARTS}, {_ENDS}",
    "notify_on_completion": _ENDS,
    "auto_retry": _FAILURES,
    "use_fallback_plugin": _FAILURES,
    "escalate_on_failure": _FAILURES,
}
_ONLY_NOTIFY = ("alert", "notify", "escalate")


def decision(rules: list[Json]) -> zen.ZenDecision:
    """The latest saved comes first, as in habitus, except that rules that only notify come last."""
    latest_first = rules[::-1]
    ordered = sorted(latest_first, key=lambda rule: rule["action"]["type"] in _ONLY_NOTIFY)
    blank = dict.fromkeys(_INPUTS, "")
    table = {
        "hitPolicy": "first",
        "inputs": [{"id": name, "name": name, "field": name} for name in _INPUTS],
        "outputs": [{"id": name, "name": name, "field": name} for name in _OUTPUTS],
        "rules": [{"_id": r["id"], **blank, **_tests(r), **_outputs(r)} for r in ordered],
    }
    nodes = [
        {"id": "in", "name": "in", "type": "inputNode"},
        {"id": "table", "name": "table", "type": "decisionTableNode", "content": table},
        {"id": "out", "name": "out", "type": "outputNode"},
    ]
    edges = [
        {"id": source, "sourceId": source, "targetId": target}
        for source, target in (("in", "table"), ("table", "out"))
    ]
    content = orjson.dumps({"nodes": nodes, "edges": edges}).decode()
    return zen.ZenEngine().create_decision(zen.ZenDecisionContent(content))


def context(event: Json) -> Json:
    """Only what the table reads, with the step's name, the day and the hour worked out for it."""
    moment, error = datetime.fromisoformat(event["time"]), event.get("error")
    return {
        "step": "{plugin}_{action}".format(**event["step"]),
        "kind": event["type"],
        **event["context"],
        "day": f"{moment:%a}",
        "hour": moment.hour,
        "berlin_day": f"{moment.astimezone(ZoneInfo('Europe/Berlin')):%a}",
        "error": "{code} {message}".format(**error) if error else "",
        "attempt": event.get("attempt", 1),
        "data": event.get("data", {}),
    }


def answer(event: Json, result: Json) -> Answer:
    """With no verdict from the table, the step gets what habitus gives it by default."""
    default = "ask" if "type" in event["step"] else "fail" if "error" in event else "proceed"
    verdict = result.get("verdict") or default
    return Answer(verdict, result.get("rule_id"), result.get("delay_ms") or 0)


def _tests(rule: Json) -> Json:
    trigger = rule["trigger_condition"]
    cells = {"kind": _READS.get(rule["rule_type"], _STARTS), "step": _glob(trigger["step_pattern"])}
    cells |= {label: _text(value) for label, value in trigger.get("context_condition", {}).items()}
    if pattern := trigger.get("error_pattern"):
        cells["error"] = f"matches($, {_text(pattern)})"
    if when := trigger.get("time_condition"):
        cells["berlin_day" if "timezone" in when else "day"] = ", ".join(map(_text, when["days"]))
        if hours := when.get("hours"):
            cells["hour"] = "[{start}..{end})".format(**hours)
    if data := trigger.get("data_pattern"):
        field, value = f"$.{data['field']}", _text(data.get("value"))
        test = {"empty": f"len({field}) == 0", "contains": f"contains({field}, {value})"}
        otherwise = f"{field} {data['operator']} {value}"
        cells["data"] = f"{field} != null and {test.get(data['operator'], otherwise)}"
    return cells


def _outputs(rule: Json) -> Json:
    action, params = rule["action"]["type"], rule["action"]["params"]
    verdict = "approve" if action == "auto_approve" else action
    quiet = action in (*_ONLY_NOTIFY, "delay")
    delay = f"{params['backoff_ms']} * 2 ^ (attempt - 1)" if action == "retry" else None
    return {
        "verdict": _text(None if quiet or action == "continue" else verdict),
        "rule_id": _text(None if quiet else rule["id"]),
        "delay_ms": delay or _text(params.get("delay_ms", 0)),
    }


def _glob(pattern: str) -> str:
    if pattern == "*":
        return ""
    if "*" not in pattern:
        return _text(pattern)
    return f"{'endsWith' if pattern[0] == '*' else 'startsWith'}($, {_text(pattern.strip('*'))})"


def _text(value: object) -> str:
    return orjson.dumps(value).decode()
