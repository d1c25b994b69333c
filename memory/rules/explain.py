"""Why a step event got its command, told from the rules as they stood then.

Triggers are tried again on the event. What hung on state that has since moved on (a cache, a
queue, the count of attempts) is read off the command that the event really got. No value from
`data` or from an error message appears in the result.
"""

import orjson

from habitus.memory.kernel.context import Reader, View
from habitus.memory.rules import client_verdicts, safety
from habitus.memory.rules.case import Case
from habitus.memory.rules.index import Rule, precedence
from habitus.memory.rules.lifecycle import rules_as_of, rules_at
from habitus.memory.rules.match import effect_of, is_waived
from habitus.memory.rules.records import VERSIONS, StoredRule, definition, show_time
from habitus.memory.rules.triggers import ABSENT, look_up
from habitus.schemas.envelope import Json
from habitus.schemas.steps import StepEvent

_ORIGINS = {
    "manual": "written by a person",
    "user_decision": "learned from a person's answer",
    "shadow_agent": "learned from repeated errors",
    "insight": "created from an insight",
}
# What a rule did if its trigger held and the command is not its own.
_BY_STATE = {
    "retry": ("passed_over", "its attempts were used up"),
    "cache": ("passed_over", "it held no fresh output for this input"),
    "limit": ("passed_over", "it did not hold this step back"),
    "escalate": ("acted", "it counted this failure"),
}
_NO_RULE_GIVES = ("proceed", "ask", "fail")


def explain_step(reader: Reader, event: StepEvent, command: Json) -> Json:
    """`command` is the event's first. `rules` is None if history no longer reaches that far."""
    said = event.client_verdict
    checked = said and (command.get("client_verdict") or client_verdicts.show(said, "current"))
    rules: list[StoredRule] | None
    if checked and checked["standing"] == "outdated":
        rules = rules_at(reader, event.user_id, checked["version"])
    else:
        rules = rules_as_of(reader, event.user_id, command.get("rules_version", ""))
    trial = _Trial(event, command, rules or [])
    named = next((rule for rule in rules or () if rule.id == command["rule_id"]), None)
    tried = [trial.outcome(rule) for rule in sorted(rules or (), key=precedence)]
    return {
        "event_id": event.id,
        "user_id": event.user_id,
        "type": event.TYPE,
        "time": show_time(event.time),
        "step_name": event.step.name,
        "verdict": command["verdict"],
        "delay_ms": command["delay_ms"],
        "reason": command["reason"],
        "winner": _winner(reader.view(event.user_id), event, command["rule_id"], named),
        "rules": None if rules is None else tried,
    } | ({"client_verdict": checked} if checked else {})


class _Trial:
    """Takes the rules in the order in which they were tried."""

    def __init__(self, event: StepEvent, command: Json, rules: list[StoredRule]) -> None:
        self._case, self._command = Case.of(event, event.attempt or 1), command
        self._case.is_write |= safety.MAY_HAVE_HAPPENED in command["reason"]  # as by an approval
        self._shadow = {entry["rule_id"]: entry["verdict"] for entry in command.get("shadow", ())}
        self._all_shadow = any(r.status == "active" and r.id in self._shadow for r in rules)
        self._waived: list[str] = []
        self._decided = False

    def outcome(self, stored: StoredRule) -> Json:
        rule = Rule(stored)
        if not rule.trigger.fits_step(self._case.name, self._case.step_id):
            outcome, why = "other_step", f"it is for {stored.trigger['step_pattern']}"
        elif miss := _why_not(rule, self._case):
            outcome, why = "no_match", miss
        else:
            outcome, why = self._matched(rule)
        return {
            "rule_id": stored.id,
            "name": stored.name,
            "version": stored.version,
            "priority": stored.priority,
            "outcome": outcome,
            "why": why,
        }

    def _matched(self, rule: Rule) -> tuple[str, str]:
        verdict = self._command["verdict"]
        if rule.id in self._shadow:
            return "shadow", f"in shadow; on its own it would lead to {self._shadow[rule.id]}"
        if self._all_shadow or rule.stored.status == "shadow":
            return "shadow", "in shadow, and it would have done nothing here"
        if rule.id == self._command["rule_id"] and verdict not in _NO_RULE_GIVES:
            self._decided = verdict != "wait"  # limits are looked at after all other rules
            return "decided", f"it gave {verdict}"
        if self._decided:
            return "not_reached", "it matched, but an earlier rule had given the verdict"
        if is_waived(rule, self._waived):
            return "passed_over", f"an earlier rule had waived {rule.trigger.field}"
        return self._without_verdict(rule)

    def _without_verdict(self, rule: Rule) -> tuple[str, str]:
        action, verdict = rule.stored.action, rule.verdict
        if self._case.needs_approval and verdict in safety.BYPASSING_APPROVAL:
            return "passed_over", safety.ONLY_APPROVE
        repeat = rule.type.effect(rule.stored, self._case) if verdict in safety.REPEATING else None
        if repeat and (why := safety.forbids(repeat, self._case)):
            return "passed_over", why
        if action in _BY_STATE:
            return _BY_STATE[action]
        effect = effect_of(rule, self._case)
        if effect is None:
            return "passed_over", rule.type.why_passed_over(self._case)
        if effect.waives:
            self._waived.append(effect.waives)
        return "acted", f"it {effect.why or 'sent a notification'}"


def _why_not(rule: Rule, case: Case) -> str | None:
    stored = rule.stored
    if stored.status not in ("active", "shadow"):
        return f"it was {stored.status}"
    if stored.agent_id not in (None, case.agent_id):
        return f"it is for the agent {stored.agent_id}"
    if not rule.in_force(case.agent_id, case.time):
        return f"it expired at {show_time(stored.expires_at)}"
    if case.kind not in rule.type.READS:
        return f"{stored.rule_type} does not answer {case.kind}"
    for part, holds in rule.trigger.tests.items():
        if not holds(case):
            return _failed(part, stored.trigger[part], case)
    return None


def _failed(part: str, wanted: Json, case: Case) -> str:
    if part != "data_pattern":
        return f"{part} {orjson.dumps(wanted).decode()} did not hold"
    test = f"{wanted['field']} {wanted['operator']}"
    if "value" in wanted:
        test += f" {orjson.dumps(wanted['value']).decode()}"
    absent = look_up(case.data, wanted["field"]) is ABSENT
    return f"data_pattern {test} did not hold{': the field was absent' if absent else ''}"


def _winner(
    view: View, event: StepEvent, rule_id: str | None, rule: StoredRule | None
) -> Json | None:
    if rule_id is None:
        return None
    if rule is None:
        promoted = event.role_id is not None and rule_id.startswith("rule:")
        origin = f"promoted in the role {event.role_id}" if promoted else "no longer in history"
        return {"rule_id": rule_id, "origin": origin, "rule": None}
    versions = [v for v in view.scan(VERSIONS, rule.id) if v.rule.version <= rule.version]
    created = [version.event_id for version in versions if version.change == "created"]
    return {
        "rule_id": rule_id,
        "origin": _ORIGINS[rule.created_from],
        "rule": definition(rule),
        "version": rule.version,
        "created_at": show_time(rule.created_at),
        "created_by_event": created[-1] if created else None,
    }
