"""A person's answer becomes a rule, so that nobody is asked twice."""

from typing import NamedTuple

from habitus.memory.kernel.turn import Turn
from habitus.memory.rules import teaching
from habitus.memory.rules.book import own_book
from habitus.memory.rules.lifecycle import disable, has_room, save
from habitus.memory.rules.privacy import refuse_private_data
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.triggers.globs import escape
from habitus.memory.rules.validate import build_rule
from habitus.memory.uows import UOWS, RuleUse
from habitus.memory.values import rule_key
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import LONGEST_NAME
from habitus.schemas.steps import DecisionMade

_ACTIONS = {"continue": "continue", "stop": "stop", "skip": "skip_remaining"}
_BOUNDS = ("<", "<=", ">", ">=")


class Subject(NamedTuple):
    """The step that was asked about."""

    name: str
    step_id: str
    agent_id: str | None
    role_id: str | None
    uow_id: str | None


def remember_empty(turn: Turn, event: DecisionMade, subject: Subject, field: str) -> None:
    if event.choice == "once":
        _ask_each_time(turn, subject, field)
        return
    if event.remember is False:
        return
    refuse_private_data(event.step_pattern, "step_pattern")
    pattern, action = event.step_pattern or escape(subject.name), _ACTIONS[event.choice]
    rule = empty_field_rule(pattern, field, action, turn.new_id())
    rule.agent_id = subject.agent_id
    if subject.role_id is not None:
        rule.teaches = RuleUse(role_id=subject.role_id, key=rule_key(pattern, field), action=action)
    similar = own_book(turn).about(rule_key(pattern, field))
    if _is_quarantined(turn, rule, similar):
        message = f"Your answer about {field} is not remembered: it is in quarantine."
        turn.notify("answer_not_remembered", message)
    elif _adopt(turn, rule, similar) and rule.teaches:
        uow = turn.edit(UOWS, subject.uow_id) if subject.uow_id else None
        if uow is not None and uow.status is None:
            uow.rules_taught.append(rule.teaches)


def _ask_each_time(turn: Turn, subject: Subject, field: str) -> None:
    """Neither the role's rule nor the user's own earlier answer may answer for them."""
    key = rule_key(escape(subject.name), field)
    teaching.spare(turn, key)
    for rule in own_book(turn).about(key):
        if _is_standing_answer(turn, rule) and rule.agent_id == subject.agent_id:
            disable(turn, rule, "changed_answer")


def _is_quarantined(turn: Turn, rule: StoredRule, similar: list[StoredRule]) -> bool:
    if rule.teaches is not None:
        return teaching.is_quarantined(turn, rule.teaches)
    # Own rules answer in any role, so an answer with none would undo the quarantine.
    return any(
        other.deactivated_by == "quarantine"
        and (other.agent_id, other.action) == (rule.agent_id, rule.action)
        for other in similar
    )


def _is_standing_answer(turn: Turn, rule: StoredRule) -> bool:
    learned = (rule.status, rule.created_from) == ("active", "user_decision")
    return learned and (rule.expires_at is None or rule.expires_at > turn.time)


def remember_approval(turn: Turn, event: DecisionMade, subject: Subject) -> None:
    if event.remember and not event.when:
        raise Refusal("invalid_event", "when: an approval is remembered only with a condition")
    if event.choice != "approve" or not event.remember:
        return
    refuse_private_data(event.when, "when")
    written = {
        "name": f"Approve {subject.name}",
        "agent_id": subject.agent_id,
        "rule_type": "auto_approval",
        "trigger_condition": {"step_pattern": escape(subject.name), "data_pattern": event.when},
        "action": {"type": "auto_approve"},
        "priority": 80,
        "created_from": "user_decision",
    }
    rule = _build(written, turn.new_id(), "when")
    _adopt(turn, rule, [r.stored for r in own_book(turn).for_step(subject.name, subject.step_id)])


def empty_field_rule(step_pattern: str, field: str, action: str, rule_id: str) -> StoredRule:
    name = f"{action.replace('_', ' ').capitalize()} when {step_pattern} has no {field}"
    written = {
        "name": name[:LONGEST_NAME],
        "rule_type": "skip_on_empty",
        "trigger_condition": {
            "step_pattern": step_pattern,
            "data_pattern": {"field": field, "operator": "empty"},
        },
        "action": {"type": action},
        "created_from": "user_decision",
    }
    return _build(written, rule_id, "step_pattern")


def _build(written: Json, rule_id: str, given: str) -> StoredRule:
    """The answer's own field, `given`, is the only part that can be at fault."""
    try:
        return build_rule(written, rule_id)
    except Refusal as refusal:
        detail = refusal.detail.replace("rule.trigger_condition.data_pattern", given)
        raise Refusal("invalid_event", detail.replace("rule.trigger_condition.", "")) from None


def _adopt(turn: Turn, rule: StoredRule, similar: list[StoredRule]) -> bool:
    """Save the rule unless it is there already. It replaces an earlier, different answer."""
    earlier = [
        other
        for other in similar
        if _is_standing_answer(turn, other)
        and (other.rule_type, other.agent_id) == (rule.rule_type, rule.agent_id)
        and _question_of(other) == _question_of(rule)
    ]
    equal = [o for o in earlier if (o.trigger, o.action) == (rule.trigger, rule.action)]
    # Even if the answer cannot be saved, the one that the person has taken back must not hold.
    for other in earlier:
        if other not in equal:
            disable(turn, other, "changed_answer")
    if equal:
        return False
    if not has_room(turn):
        limit = turn.policy.max_rules_per_user
        turn.notify(
            "answer_not_remembered", f"Your answer is not remembered: you have {limit} rules."
        )
        return False
    save(turn, rule, "learning")
    return True


def _question_of(rule: StoredRule) -> Json:
    """Its trigger, but any two bounds on one field answer the same question."""
    data = rule.trigger.get("data_pattern")
    if data and data["operator"] in _BOUNDS:
        return rule.trigger | {"data_pattern": data["field"]}
    return rule.trigger
