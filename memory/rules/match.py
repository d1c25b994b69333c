"""Which rules match a case, and what they decide together. Nothing here changes state."""

from collections.abc import Sequence
from typing import Any

import msgspec

from habitus.memory.kernel.context import View
from habitus.memory.kernel.tables import Table, short
from habitus.memory.rules import safety
from habitus.memory.rules.case import FAILED, STARTED, Case, Decision, Effect
from habitus.memory.rules.index import Indexes, Rule, RuleIndex, own_rules
from habitus.memory.rules.records import OPT_OUTS, ROLE_RULES, RULES, SWITCHES
from habitus.memory.rules.triggers import empty_fields, escape
from habitus.memory.rules.types import ParallelLimit, title
from habitus.memory.values import rule_key
from habitus.schemas.steps import Step, StepEvent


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
    groups: list[tuple[Table[Any], str]] = [(RULES, ""), (SWITCHES, "")]
    return groups if role_id is None else [*groups, (ROLE_RULES, role_id), (OPT_OUTS, "")]


def matching(indexes: Indexes, case: Case, own: RuleIndex | None = None) -> list[Match]:
    """The rules whose triggers hold, in order: the user's `own`, and then the role's."""
    name, step_id, kind, found = case.name, case.step_id, case.kind, []
    for rule in (own or own_rules(indexes)).for_step(name, step_id, kind):
        if rule.holds(case):
            found.append(Match(rule, False, rule.shadow))
    if case.role_id is not None:
        promoted = indexes.index(ROLE_RULES, RuleIndex, case.role_id)
        for rule in promoted.for_step(name, step_id, kind) if promoted.actions else ():
            if rule.holds(case) and not _has_opted_out(indexes, rule, case):
                found.append(Match(rule, True, False))
    if found and in_shadow_mode(indexes):
        return [Match(match.rule, match.promoted, True) for match in found]
    return found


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
    """A limit holds whatever its priority, so no earlier rule can waive it."""
    return rule.trigger.field in waived and not isinstance(rule.type, ParallelLimit)


def decide(matches: list[Match], case: Case) -> Decision:
    decision = Decision()
    for match in matches:
        if match.shadow:
            _report(decision, match.rule, case)
        elif decision.verdict is not None:
            continue
        elif not (decision.waived and is_waived(match.rule, decision.waived)) and (
            effect := effect_of(match.rule, case)
        ):
            _take(decision, effect, match)
    if case.error is not None and decision.verdict is None and (why := safety.why_final(case)):
        decision.reason = f"{decision.reason} {why}".lstrip()
    return decision


def decide_step(own: RuleIndex, matches: list[Match], case: Case, step: Step) -> Decision:
    """`decide`, noting which version of the user's rules did."""
    decision = decide(matches, case)
    if case.is_write and case.kind == STARTED and not (step.effect or step.is_approval):
        decision.params["effect"] = "write"  # by the setting, which the engine cannot see
    decision.rules_version = own.version.text
    return decision


def _take(decision: Decision, effect: Effect, match: Match) -> None:
    rule, verdict, waives, notice = match.rule, effect.verdict, effect.waives, effect.notice
    if effect.why:
        who = "Promoted rule" if match.promoted else "Rule"
        sentence = f"{who} {title(rule.stored)} {effect.why}."
        decision.reason = f"{decision.reason} {sentence}" if decision.reason else sentence
    if verdict or (waives and decision.rule_id is None):
        decision.verdict, decision.rule_id = verdict, rule.id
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
        decision.acted += (rule.id,)
    if effect.limits:
        decision.limits += (rule.id,)
    if effect.counts:
        decision.counted += (rule.id,)
    if effect.exhausted:
        decision.exhausted += (rule.id,)


def _report(decision: Decision, rule: Rule, case: Case) -> None:
    """A shadow rule reports the verdict that it would lead to if it were the only rule."""
    effect = rule.type.shadow_effect(rule.stored, case)
    if effect is None or safety.forbids(effect, case):
        return
    asks = case.needs_approval or any(field != effect.waives for field in empty_fields(case))
    verdict = effect.verdict or ("fail" if case.kind == FAILED else "ask" if asks else "proceed")
    decision.shadow += ({"rule_id": rule.id, "verdict": verdict, "action": rule.stored.action},)
