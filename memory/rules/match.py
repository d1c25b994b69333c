"""Which rules match a case, and what they decide together. Nothing here changes state."""

from typing import Any, NamedTuple

from habitus.memory.kernel.tables import Table, short
from habitus.memory.rules import safety
from habitus.memory.rules.case import FAILED, STARTED, Case, Decision, Effect
from habitus.memory.rules.index import Indexes, Rule, RuleIndex
from habitus.memory.rules.records import OPT_OUTS, ROLE_RULES, RULES, SWITCHES
from habitus.memory.rules.triggers import empty_fields, escape
from habitus.memory.rules.types import ParallelLimit, title
from habitus.memory.values import rule_key
from habitus.schemas.steps import Step


class Match(NamedTuple):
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


def matching(indexes: Indexes, case: Case) -> list[Match]:
    """The rules whose triggers hold, in order: the user's own, and then the role's."""
    name, step_id, kind, found = case.name, case.step_id, case.kind, []
    for rule in indexes.index(RULES, RuleIndex).for_step(name, step_id, kind):
        if rule.holds(case):
            found.append(Match(rule, False, rule.shadow))
    if case.role_id is not None:
        for rule in indexes.index(ROLE_RULES, RuleIndex, case.role_id).for_step(
            name, step_id, kind
        ):
            if rule.holds(case) and not _has_opted_out(indexes, rule, case):
                found.append(Match(rule, True, False))
    if found and in_shadow_mode(indexes):
        return [Match(match.rule, match.promoted, True) for match in found]
    return found


def in_shadow_mode(indexes: Indexes) -> bool:
    switches = indexes.index(SWITCHES, Rows).by_key.get("")
    return switches is not None and switches.shadow


def _has_opted_out(indexes: Indexes, rule: Rule, case: Case) -> bool:
    opt_outs = indexes.index(OPT_OUTS, Rows).by_key
    this_question = rule_key(escape(case.name), rule.trigger.field or "")
    return bool(opt_outs.get(short(rule.id)) or opt_outs.get(short(this_question)))


def effect_of(rule: Rule, case: Case) -> Effect | None:
    """None if the rule is passed over."""
    return _allowed(rule.type.effect(rule.stored, case), case)


def _allowed(effect: Effect | None, case: Case) -> Effect | None:
    return None if effect is None or safety.forbids(effect, case) else effect


def is_waived(rule: Rule, waived: list[str]) -> bool:
    """A limit holds whatever its priority, so no earlier rule can waive it."""
    return rule.trigger.field in waived and not isinstance(rule.type, ParallelLimit)


def decide(matches: list[Match], case: Case) -> Decision:
    decision = Decision()
    for rule, promoted, shadow in matches:
        if shadow:
            _report(decision, rule, case)
        elif decision.verdict is None and not is_waived(rule, decision.waived):
            effect = effect_of(rule, case)
            if effect is not None:
                _take(decision, effect, rule, promoted)
    if decision.verdict is None and case.error is not None and (why := safety.why_final(case)):
        decision.reason = f"{decision.reason} {why}".lstrip()
    return decision


def decide_step(indexes: Indexes, matches: list[Match], case: Case, step: Step) -> Decision:
    """`decide`, noting which version of the user's rules did."""
    decision = decide(matches, case)
    if case.is_write and case.kind == STARTED and not (step.effect or step.is_approval):
        decision.params["effect"] = "write"  # by the setting, which the engine cannot see
    decision.rules_version = indexes.index(RULES, RuleIndex).version.text
    return decision


def _take(decision: Decision, effect: Effect, rule: Rule, promoted: bool) -> None:
    if effect.why:
        sentence = f"{'Promoted rule' if promoted else 'Rule'} {title(rule.stored)} {effect.why}."
        decision.reason = f"{decision.reason} {sentence}".lstrip()
    if effect.verdict or (effect.waives and decision.rule_id is None):
        decision.verdict, decision.rule_id = effect.verdict, rule.id
    if effect.waives:
        decision.waived.append(effect.waives)
    if effect.params:
        decision.params |= effect.params
    decision.delay_ms = max(decision.delay_ms, effect.delay_ms)
    if effect.notice:
        effect.notice.rule_id = rule.id
        decision.notices.append(effect.notice)
    if rule.stored.teaches:
        decision.uses.append(rule.stored.teaches)
    if effect.acts and not promoted:
        decision.acted.append(rule.id)
    if effect.limits:
        decision.limits.append(rule.id)
    if effect.counts:
        decision.counted.append(rule.id)
    if effect.exhausted:
        decision.exhausted.append(rule.id)


def _report(decision: Decision, rule: Rule, case: Case) -> None:
    """A shadow rule reports the verdict that it would lead to if it were the only rule."""
    effect = _allowed(rule.type.shadow_effect(rule.stored, case), case)
    if effect is None:
        return
    asks = case.needs_approval or any(field != effect.waives for field in empty_fields(case))
    verdict = effect.verdict or ("fail" if case.kind == FAILED else "ask" if asks else "proceed")
    decision.shadow.append({"rule_id": rule.id, "verdict": verdict, "action": rule.stored.action})
