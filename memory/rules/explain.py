"""Why a step event got its command, told from the rules as they stood then.

Triggers are tried again on the event. What hung on state that has since moved on (a cache, a
queue, the count of attempts) is read off the command that the event really got. No value from
`data` or from an error message appears in the result.
"""

import orjson
from msgspec.structs import replace

from habitus.memory.kernel.context import Reader
from habitus.memory.rules import client_verdicts, safety
from habitus.memory.rules.approvals import guards, terms, wording
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, Approval
from habitus.memory.rules.case import COMPLETED, STARTED, Case, Effect
from habitus.memory.rules.index import Rule, precedence
from habitus.memory.rules.lifecycle import rules_as_of, rules_at
from habitus.memory.rules.match import Match, effect_of, is_waived, note_guards, why_barred
from habitus.memory.rules.records import (
    TENANT,
    VERSIONS,
    StoredRule,
    definition,
    rule_key_in,
    scope_of,
    show_time,
)
from habitus.memory.rules.triggers import ABSENT, empty_fields, look_up
from habitus.memory.rules.types import title
from habitus.schemas.envelope import Json
from habitus.schemas.steps import StepEvent

_ORIGINS = {
    "manual": "written by a person",
    "user_decision": "learned from a person's answer",
    "shadow_agent": "learned from repeated errors",
    "insight": "created from an insight",
}
_NOT_HELD = ("passed_over", "it did not hold this step back")
# What a rule did if its trigger held and the command is not its own.
_BY_STATE = {
    "retry": ("passed_over", "its attempts were used up"),
    "protect": ("passed_over", "its retries were used up"),
    "cache": ("passed_over", "it held no fresh output for this input"),
    "limit": _NOT_HELD,
    "escalate": ("acted", "it counted this failure"),
}
NOT_FINAL = ("wait", "ask")
_NO_RULE_GIVES = ("proceed", "ask", "fail")
_PAST_ANY_LIMIT = 2**63

_Outcome = tuple[str, str]  # and why


def explain_step(reader: Reader, event: StepEvent, command: Json) -> Json:
    """`command` is the event's first. `rules` is None if history no longer reaches that far."""
    said = event.client_verdict
    checked = said and (command.get("client_verdict") or client_verdicts.show(said, "current"))
    own: list[StoredRule] | None
    if is_outdated := bool(checked and checked["standing"] == "outdated"):
        own = rules_at(reader, event.user_id, command["client_verdict"]["version"])
    else:
        own = rules_as_of(reader, event.user_id, command.get("rules_version", ""))
    shared = rules_as_of(reader, TENANT, command.get("shared_version", ""))
    rules = [Rule(stored) for stored in sorted([*(own or ()), *(shared or ())], key=precedence)]
    trial = _Trial(event, command, rules, is_outdated=is_outdated)
    extras = {"client_verdict": checked, "covered_by": command["params"].get("decided_by")}
    return {
        "event_id": event.id,
        "user_id": event.user_id,
        "type": event.TYPE,
        "time": show_time(event.time),
        "step_name": event.step.name,
        "verdict": command["verdict"],
        "delay_ms": command["delay_ms"],
        "reason": command["reason"],
        "winner": _winner(reader, event, command, rules),
        "rules": None if own is None or shared is None else trial.outcomes(rules),
    } | {name: value for name, value in extras.items() if value is not None}


def approvals_of(reader: Reader, event: StepEvent) -> list[Json]:
    """What has become of each approval that the start needed, as far as its record is kept."""
    view, found, number = reader.view(event.user_id), list[Approval](), 1
    # Its questions are numbered, and those about empty fields come first and have no record.
    while (
        records := view.scan(APPROVAL_RECORDS, event.id + f":{number}" * (number > 1))
    ) or number <= len(empty_fields(event)):
        found += [approval for approval in records if approval.event_id == event.id]
        number += 1
    return list(map(_show_approval, found))


def _show_approval(approval: Approval) -> Json:
    guard, approving = approval.terms.rule, approval.approved_by_rule
    return {
        "rule_id": guard and guard.id,
        "outcome": approval.outcome,
        "quorum": approval.terms.quorum,
        "approvers": approval.asked,
        "answers": [
            {"by": answer.by or None, "choice": answer.choice, "time": show_time(answer.at)}
            for answer in approval.answers
        ],
        "approved_by_rule": approving and approving.id,
    }


def show_later(command: Json) -> Json:
    """One that followed a verdict in `NOT_FINAL`. Its reason says what ended the wait."""
    return {name: command[name] for name in ("time", "verdict", "delay_ms", "reason")}


class _Trial:
    """Takes the rules in the order in which they were tried."""

    def __init__(
        self, event: StepEvent, command: Json, rules: list[Rule], *, is_outdated: bool
    ) -> None:
        case = self._case = Case.of(event, event.attempt or 1)
        case.is_write |= safety.MAY_HAVE_HAPPENED in command["reason"]  # as by an approval
        self._command, self._named = command, _key_named(event, command)
        self._misses = {rule.key: _miss(rule, case, is_outdated=is_outdated) for rule in rules}
        matched = [rule for rule in rules if self._misses[rule.key] is None]
        self._reported = _reports(command, [rule for rule in matched if rule.shadow], matched)
        self._all_shadow = any(not r.shadow and r.key in self._reported for r in matched)
        acting = [] if self._all_shadow else [rule for rule in matched if not rule.shadow]
        self._event, self._acting = event, acting
        self._matches = [Match(rule, False, False) for rule in acting]
        case.protection = next((r.key for r in acting if r.protects and case.plugin), None)
        if any(r.stored.enforced and _used_up(r, command) for r in acting):
            case.attempt = _PAST_ANY_LIMIT  # the stream counted them, and the event need not say
        self._waived: list[str] = []
        self._decided: str | None = None  # the verdict

    def outcomes(self, rules: list[Rule]) -> list[Json]:
        # Whether an enforced cache had an output is known only from the command.
        is_replaced = self._command["verdict"] in safety.BYPASSING_APPROVAL
        if any(rule.is_guard for rule in self._acting) and not is_replaced:
            note_guards(self._case, self._matches)
        return list(map(self._outcome, rules))

    def _outcome(self, rule: Rule) -> Json:
        stored, (outcome, why) = rule.stored, self._misses[rule.key] or self._matched(rule)
        return {
            "rule_id": stored.id,
            "name": stored.name,
            "version": stored.version,
            "priority": stored.priority,
            "outcome": outcome,
            "why": why,
        } | ({} if stored.scope == "user" else scope_of(stored))

    def _matched(self, rule: Rule) -> _Outcome:
        verdict = self._command["verdict"]
        if rule.key in self._reported:
            would = self._asking(rule) if rule.is_guard else f"lead to {self._reported[rule.key]}"
            return "shadow", f"in shadow; on its own it would {would}"
        if self._all_shadow or rule.shadow:
            return "shadow", "in shadow, and it would have done nothing here"
        if rule.is_guard:
            return self._guarding(rule)
        if rule.key == self._named and verdict == "wait":
            return "decided", _why_held(self._command)
        if rule.key == self._named and verdict not in _NO_RULE_GIVES:
            self._decided = verdict
            return "decided", f"it gave {verdict}"
        governs = rule.type.GOVERNS or (rule.protects and self._case.kind == STARTED)
        if self._decided and not (governs and self._decided == "approve"):
            return "not_reached", "it matched, but an earlier rule had given the verdict"
        if is_waived(rule, self._waived):
            return "passed_over", f"an earlier rule had waived {rule.trigger.field}"
        return (governs and self._governing(rule)) or self._without_verdict(rule)

    def _guarding(self, guard: Rule) -> _Outcome:
        """A guard has its say wherever it stands in the order."""
        case, params = self._case, self._command["params"]
        if guard.key not in case.guards:
            return "passed_over", guard.type.why_passed_over(case)
        if self._command["verdict"] not in ("approve", *NOT_FINAL):
            return "not_reached", "it matched, but the step was not to run"
        if guard.key == self._named and params.get("kind") == "approval":
            return "decided", f"it had to {self._asking(guard)}"
        # If the rule that gets past them all was itself passed over, they all ask.
        is_spared = "request_id" not in params or guards.unpassed(case, self._acting)
        if is_spared and (approving := guards.passed_by(guard, case, self._acting)):
            return "passed_over", f"the rule {title(approving.stored)} got past it"
        if "decided_by" in params:
            return "acted", "this is a retry that an earlier approval covers, so it did not ask"
        return "acted", f"after the first question it was to {self._asking(guard)}"

    def _asking(self, guard: Rule) -> str:
        wanted = guards.demands(guard)
        if wanted.approvers is not None:
            able = terms.of_guard(guard, self._event.user_id, self._event.actor_id).approvers
            wanted = wanted.model_copy(update={"approvers": able})
        asks = f"ask {wording.whom(wanted)}"
        if why := wording.why_undecided(guard.stored.trigger, self._case):
            return f"{asks}: {why}, so the guard holds"
        pattern = guard.stored.trigger.get("data_pattern")
        return f"{asks}, since {_written(pattern)}" if pattern else asks

    def _governing(self, rule: Rule) -> _Outcome | None:
        """A limit, a rate or protection that the command does not name. They come after all."""
        verdict, params = self._command["verdict"], self._command["params"]
        if verdict not in ("proceed", "approve", "wait", "ask"):
            return "not_reached", "it matched, but the step was not to run"
        if rule.protects and params.get("state") == "paused":
            return "passed_over", f"{self._case.plugin} was paused, which holds every start"
        is_own_limit = rule.stored.action == "limit" and rule.stored.scope == "user"
        if is_own_limit or (rule.protects and rule.key != self._case.protection):
            return None
        if verdict == "ask" or (verdict == "wait" and params.get("held_by") in (None, "approval")):
            return "not_reached", "it has its say once the step waits for nothing else"
        if rule.protects:
            return None
        if verdict == "wait":
            return "acted", "the start had to get past it as well"
        is_timed = rule.stored.scope == "user"  # a shared one would have had the start wait
        return ("acted", "it gave the start its moment") if is_timed else _NOT_HELD

    def _without_verdict(self, rule: Rule) -> _Outcome:
        case, action, verdict = self._case, rule.stored.action, rule.verdict
        if case.needs_approval and verdict in safety.BYPASSING_APPROVAL:
            made = [title(guard.stored) for guard in guards.of(case, self._acting)]
            by = f", and the guard {made[0]} made it one" if made else ""
            return "passed_over", safety.ONLY_APPROVE + by
        if verdict in safety.REPEATING:
            repeat = rule.type.effect(rule.stored, replace(case, attempt=1))
            if repeat and (why := safety.forbids(repeat, case)):
                return "passed_over", why
        effect = effect_of(rule, case)
        if effect and (why := why_barred(rule, self._matches, case)):
            return "passed_over", why
        if effect and not _used_up(rule, self._command) and (why := _barred_by_start(effect, case)):
            return "passed_over", why
        if verdict == "approve" and effect and "client_verdict" in self._command:
            return "passed_over", "the client had given itself a verdict, so a person was asked"
        if rule.key == case.protection and case.kind == COMPLETED:
            return "acted", f"it counted this success towards the health of {case.plugin}"
        if action in _BY_STATE and (effect or not rule.protects):
            return _BY_STATE[action]
        if effect is None:
            return "passed_over", rule.type.why_passed_over(case)
        if effect.waives:
            self._waived.append(effect.waives)
        self._decided = effect.verdict  # an approval, after which the step had to wait
        return "acted", f"it {effect.why or 'sent a notification'}"


def _barred_by_start(effect: Effect, case: Case) -> str | None:
    """Why a rule that was reached did not answer a failure: only the stream saw the step start."""
    written = replace(case, is_write=True)
    return safety.forbids(effect, written) or safety.forbids(
        effect, replace(written, is_unapproved=True)
    )


def _key_named(event: StepEvent, command: Json) -> str | None:
    rule_id = command["rule_id"]
    return rule_id and rule_key_in(command.get("rule_scope"), event.role_id, rule_id)


def _reports(command: Json, in_shadow: list[Rule], matched: list[Rule]) -> dict[str, str]:
    """By key, the verdicts that the command reports by id, which two scopes may both have."""
    found: dict[str, str] = {}
    for entry in command.get("shadow", ()):
        for rule in (*in_shadow, *matched):
            is_it = (rule.id, rule.stored.action) == (entry["rule_id"], entry["action"])
            if is_it and rule.key not in found:
                found[rule.key] = entry["verdict"]
                break
    return found


def _used_up(rule: Rule, command: Json) -> bool:
    return f"{title(rule.stored)} has used its " in command["reason"]


def _why_held(command: Json) -> str:
    params = command["params"]
    if params.get("held_by") == "dependency":
        return f"it held the start, since {params['plugin']} was {params['state']}"
    if "held_by" in params:
        return f"it gave wait, as to every start under a shared {params['held_by']}"
    return "it gave wait"


def _miss(rule: Rule, case: Case, *, is_outdated: bool) -> _Outcome | None:
    if not rule.trigger.fits_step(case.name, case.step_id):
        return "other_step", f"it is for {rule.stored.trigger['step_pattern']}"
    if why := _why_not(rule, case):
        return "no_match", why
    if is_outdated and rule.stored.scope != "user" and not client_verdicts.was_known(rule, case):
        return "passed_over", "the client's copy did not have it yet"
    return None


def _why_not(rule: Rule, case: Case) -> str | None:
    stored = rule.stored
    if stored.status not in ("active", "shadow"):
        return f"it was {stored.status}"
    if stored.agent_id not in (None, case.agent_id):
        return f"it is for the agent {stored.agent_id}"
    if stored.role_id not in (None, case.role_id):
        return f"it is for the role {stored.role_id}"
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
    absent = ": the field was absent" * (look_up(case.data, wanted["field"]) is ABSENT)
    return f"data_pattern {_written(wanted)} did not hold{absent}"


def _written(pattern: Json) -> str:
    value = f" {orjson.dumps(pattern['value']).decode()}" if "value" in pattern else ""
    return f"{pattern['field']} {pattern['operator']}{value}"


def _winner(reader: Reader, event: StepEvent, command: Json, rules: list[Rule]) -> Json | None:
    rule_id, key = command["rule_id"], _key_named(event, command)
    if key is None:
        return None
    if (rule := next((one.stored for one in rules if one.key == key), None)) is None:
        promoted = event.role_id is not None and rule_id.startswith("rule:")
        origin = f"promoted in the role {event.role_id}" if promoted else "no longer in history"
        return {"rule_id": rule_id, "origin": origin, "rule": None}
    view = reader.view(event.user_id if rule.scope == "user" else TENANT)
    versions = [v for v in view.scan(VERSIONS, key) if v.rule.version <= rule.version]
    created = [version.event_id for version in versions if version.change == "created"]
    return {
        "rule_id": rule_id,
        "origin": _ORIGINS[rule.created_from],
        "rule": definition(rule),
        "version": rule.version,
        "created_at": show_time(rule.created_at),
        "created_by_event": created[-1] if created else None,
    }


def why_unanswered(observed: StepEvent) -> str:
    return f"{observed.id} was observed after the fact, so no rule was tried on it"
