"""Which rules match a case, and what they decide together. Nothing here changes state."""

from collections.abc import Sequence
from typing import Any

import msgspec

from habitus.memory.fleet.health import HEALTH
from habitus.memory.kernel.context import View
from habitus.memory.kernel.tables import Table, short
from habitus.memory.rules import safety
from habitus.memory.rules.approvals import guards
from habitus.memory.rules.case import FAILED, STARTED, Case, Decision, Effect
from habitus.memory.rules.index import Indexes, Rule, RuleIndex, own_rules
from habitus.memory.rules.records import OPT_OUTS, ROLE_RULES, RULES, SHARED_RULES, SWITCHES
from habitus.memory.rules.triggers import empty_fields, escape
from habitus.memory.rules.types import is_the_vendors, title
from habitus.memory.values import rule_key
from habitus.schemas.steps import Step, StepEvent

_BARRABLE = ("retry", "approve")
_CALLED = {"user": "Rule", "role": "The role's rule", "tenant": "The tenant's rule"}


class Match(msgspec.Struct, gc=False):
    rule: Rule
    promoted: bool
    shadow: bool


class Rows:
    """A small group, by key."""

    def __init__(self) -> None:
        self.by_key: dict[str, Any] = {}

    def update(self, key: str, record: Any) -> None:
        self.by_key[key] = record


def groups_read(role_id: str | None) -> list[tuple[Table[Any], str]]:
    """Every (table, group) that `matching` may read."""
    groups: list[tuple[Table[Any], str]] = [
        (table, "") for table in (RULES, SHARED_RULES, SWITCHES, HEALTH)
    ]
    return groups if role_id is None else [*groups, (ROLE_RULES, role_id), (OPT_OUTS, "")]


def matching(indexes: Indexes, case: Case, own: RuleIndex | None = None) -> list[Match]:
    """The rules whose triggers hold, in order: the enforced ones, the user's `own`, the other
    shared ones, and the promoted ones. It notes in the case what it finds beside them."""
    name, step_id, kind, found = case.name, case.step_id, case.kind, []
    own = own or own_rules(indexes)
    case.own_actions = own.actions
    for rule in own.for_step(name, step_id, kind):
        if rule.holds(case):
            found.append(Match(rule, False, rule.shadow))
    if (shared := indexes.index(SHARED_RULES, RuleIndex)).version.text:
        case.shared_actions, case.shared_version, enforced = shared.actions, shared.version.text, 0
        for rule in shared.for_step(name, step_id, kind):
            if rule.holds(case):
                place = enforced if rule.stored.enforced else len(found)
                found.insert(place, Match(rule, False, rule.shadow))
                enforced += rule.stored.enforced
    if case.plugin and (troubled := indexes.index(HEALTH, Rows).by_key):
        case.health = troubled.get(short(case.plugin))
    if case.role_id is not None:
        promoted = indexes.index(ROLE_RULES, RuleIndex, case.role_id)
        for rule in promoted.for_step(name, step_id, kind) if promoted.actions else ():
            if rule.holds(case) and not _has_opted_out(indexes, rule, case):
                found.append(Match(rule, True, False))
    if found and in_shadow_mode(indexes):
        return [Match(match.rule, match.promoted, True) for match in found]
    for match in found:
        if match.rule.protects:
            if case.plugin and case.protection is None and not match.shadow:
                case.protection = match.rule.key
        elif match.rule.is_guard and not (match.shadow or case.guards):
            note_guards(case, found)
    return found


def note_guards(case: Case, matches: list[Match]) -> None:
    found = [rule for rule in acting(matches) if rule.is_guard]
    if not case.needs_approval and all(guard.stored.scope == "user" for guard in found):
        # As an approval step it could not be skipped, so a user's guard would undo that rule.
        enforced = decide([match for match in matches if match.rule.stored.enforced], case)
        if enforced.verdict in safety.BYPASSING_APPROVAL:
            return
    case.guards = tuple(guard.key for guard in found)
    case.needs_approval = case.is_write = True


def acting(matches: list[Match]) -> list[Rule]:
    return [match.rule for match in matches if not match.shadow]


def is_likely_to(view: View, event: StepEvent, *actions: str) -> bool:
    """Whether an own rule with such an action holds. A guess, for loading no more than is read."""
    case = Case.of(event, event.attempt or 1)
    fitting = own_rules(view).for_step(case.name, case.step_id, case.kind)
    return any(r.stored.action in actions and not r.shadow and r.holds(case) for r in fitting)


def in_shadow_mode(indexes: Indexes) -> bool:
    switches = indexes.index(SWITCHES, Rows).by_key.get("")
    return switches is not None and switches.shadow


def _has_opted_out(indexes: Indexes, rule: Rule, case: Case) -> bool:
    opt_outs = indexes.index(OPT_OUTS, Rows).by_key
    this_question = rule_key(escape(case.name), rule.trigger.field or "")
    return bool(opt_outs.get(short(rule.id)) or opt_outs.get(short(this_question)))


def effect_of(rule: Rule, case: Case) -> Effect | None:
    """None if the rule is passed over."""
    effect = rule.type.effect(rule.stored, case)
    return None if effect is None or (effect.verdict and safety.forbids(effect, case)) else effect


def is_waived(rule: Rule, waived: Sequence[str]) -> bool:
    """A limit or a rate holds whatever its priority, so no earlier rule can waive it."""
    return rule.trigger.field in waived and not rule.type.GOVERNS


def why_barred(rule: Rule, matches: list[Match], case: Case) -> str | None:
    """Why a rule is passed over for the sake of another, which may have given no verdict."""
    is_under_a_guard = case.guards and rule.verdict == "approve"
    if is_under_a_guard and (why := guards.why_not_approved(rule, case, acting(matches))):
        return why
    if rule.verdict not in _BARRABLE or rule.stored.enforced:
        return None
    is_learned = rule.stored.learned_from_errors or rule.stored.created_from == "shadow_agent"
    if is_learned and case.protection and is_the_vendors(case):
        return "protection goes before learned retries"
    for enforced in (m.rule for m in matches if m.rule.stored.enforced and not m.shadow):
        if (effect := enforced.type.effect(enforced.stored, case)) is None:
            continue
        if effect.exhausted or safety.forbids(effect, case) == safety.ONLY_APPROVE:
            return f"it would get past the enforced rule {title(enforced.stored)}"
    return None


def decide(matches: list[Match], case: Case) -> Decision:
    decision = Decision()
    for match in matches:
        rule, verdict = match.rule, decision.verdict
        if match.shadow:
            _report(decision, rule, case)
        elif (rule.protects and case.error is None) or (  # protection answers only failures
            verdict is not None and not (verdict == "approve" and rule.type.GOVERNS)
        ):
            continue
        elif (
            not (decision.waived and is_waived(rule, decision.waived))
            and (effect := effect_of(rule, case))
            and not (rule.verdict in _BARRABLE and why_barred(rule, matches, case))
        ):
            _take(decision, effect, match)
    if case.error is not None and decision.verdict is None and (why := safety.why_final(case)):
        decision.reason = f"{decision.reason} {why}".lstrip()
    return decision


def decide_step(own: RuleIndex, matches: list[Match], case: Case, step: Step) -> Decision:
    """`decide`, noting which versions of the user's rules and of the shared ones did."""
    decision = decide(matches, case)
    if case.is_write and case.kind == STARTED and not (step.effect or step.is_approval):
        decision.params["effect"] = "write"  # by a setting or a guard, which the engine cannot see
    decision.rules_version, decision.shared_version = own.version.text, case.shared_version
    return decision


def _take(decision: Decision, effect: Effect, match: Match) -> None:
    rule, verdict, waives, notice = match.rule, effect.verdict, effect.waives, effect.notice
    if effect.why:
        who = "Promoted rule" if match.promoted else _CALLED[rule.stored.scope]
        sentence = f"{who} {title(rule.stored)} {effect.why}."
        decision.reason = f"{decision.reason} {sentence}" if decision.reason else sentence
    if verdict or (waives and decision.rule_id is None):
        decision.verdict, decision.rule_id = verdict, rule.id
        decision.rule_scope = None if rule.stored.scope == "user" else rule.stored.scope
    if waives:
        decision.waived += (waives,)
    if effect.params:
        decision.params |= effect.params
    if effect.delay_ms > decision.delay_ms:
        decision.delay_ms = effect.delay_ms
    if notice:
        notice.rule_id = rule.id
        decision.notices += (notice,)
    if rule.stored.teaches:
        decision.uses += (rule.stored.teaches,)
    if (verdict or waives or effect.delay_ms or notice) and not match.promoted:
        decision.acted += (rule.key,)
    if effect.limits:
        decision.limits += (rule.key,)
    if effect.spaces:
        decision.rates += (rule.key,)
    if effect.counts:
        decision.counted += (rule.key,)
    if effect.exhausted:
        decision.exhausted += (rule.key,)


def _report(decision: Decision, rule: Rule, case: Case) -> None:
    """A shadow rule reports the verdict that it would lead to if it were the only rule."""
    effect = rule.type.shadow_effect(rule.stored, case)
    if effect is None or safety.forbids(effect, case):
        return
    asks = case.needs_approval or any(field != effect.waives for field in empty_fields(case))
    verdict = effect.verdict or ("fail" if case.kind == FAILED else "ask" if asks else "proceed")
    decision.shadow += ({"rule_id": rule.id, "verdict": verdict, "action": rule.stored.action},)
