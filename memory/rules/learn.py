"""Learning rules: from a person's answer, and from repeated errors that are safe to retry."""

import msgspec
from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.pieces import note_taught
from habitus.memory.rules import opt_outs, safety, teaching
from habitus.memory.rules.case import Case
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.lifecycle import RuleRevised, disable, enable, has_room, save
from habitus.memory.rules.match import Match
from habitus.memory.rules.records import RULES, StoredRule
from habitus.memory.rules.signals import AnswerGiven, Subject
from habitus.memory.rules.triggers import escape
from habitus.memory.rules.types import LEARNED_JITTER, AutoRetry
from habitus.memory.rules.validate import build_rule, refuse_private_data
from habitus.memory.uows import UOWS, RuleUse
from habitus.memory.values import rule_key
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.rules import LONGEST_NAME
from habitus.schemas.steps import DecisionMade, Step
from habitus.schemas.times import HOUR

_ACTIONS = {"continue": "continue", "stop": "stop", "skip": "skip_remaining"}
_BOUNDS = ("<", "<=", ">", ">=")
# These say that the service is busy, and that waiting helps.
BUSY_CODES = ("429", "503", "529")
LEARNED_BACKOFF = {
    "max_attempts": 5,
    "backoff_ms": 2000,
    "backoff_multiplier": 2,
    "max_backoff_ms": 30000,
    "jitter": LEARNED_JITTER,
}


class ErrorWatch(Record):
    key: str
    times: list[int] = msgspec.field(default_factory=list)
    unwanted: bool = False  # a person disabled or deleted the rule


ERROR_WATCHES = Table("error_watch", ErrorWatch)


def remember(ctx: HandlerContext, answer: AnswerGiven) -> None:
    if answer.field is None:
        _remember_approval(ctx, answer.event, answer.subject)
    else:
        _remember_empty(ctx, answer.event, answer.subject, answer.field)


def _remember_empty(ctx: HandlerContext, event: DecisionMade, subject: Subject, field: str) -> None:
    if event.choice == "once":
        _ask_each_time(ctx, subject, field)
        return
    if event.remember is False:
        return
    refuse_private_data(event.step_pattern, "step_pattern")
    pattern, action = event.step_pattern or escape(subject.name), _ACTIONS[event.choice]
    rule = empty_field_rule(pattern, field, action, ctx.new_id())
    rule.agent_id = subject.agent_id
    if subject.role_id is not None:
        rule.teaches = RuleUse(role_id=subject.role_id, key=rule_key(pattern, field), action=action)
    similar = own_rules(ctx).about(rule_key(pattern, field))
    if _is_quarantined(ctx, rule, similar):
        message = f"Your answer about {field} is not remembered: it is in quarantine."
        ctx.notify("answer_not_remembered", message)
    elif _save_answer(ctx, rule, similar) and rule.teaches:
        uow = ctx.edit(UOWS, subject.uow_id) if subject.uow_id else None
        if uow is not None and uow.status is None:
            note_taught(ctx, uow, rule.teaches)


def _ask_each_time(ctx: HandlerContext, subject: Subject, field: str) -> None:
    """Neither the role's rule nor the user's own earlier answer may answer for them."""
    key = rule_key(escape(subject.name), field)
    opt_outs.answer_once(ctx, key, subject.step_id if subject.step_id != subject.name else None)
    for rule in own_rules(ctx).about(key):
        if _is_standing_answer(ctx, rule) and rule.agent_id == subject.agent_id:
            disable(ctx, rule, "changed_answer")


def _is_quarantined(ctx: HandlerContext, rule: StoredRule, similar: list[StoredRule]) -> bool:
    if rule.teaches is not None:
        return teaching.is_quarantined(ctx, rule.teaches)
    # Own rules answer in any role, so an answer with none would undo the quarantine.
    return any(
        other.deactivated_by == "quarantine"
        and (other.agent_id, other.action) == (rule.agent_id, rule.action)
        for other in similar
    )


def _is_standing_answer(ctx: HandlerContext, rule: StoredRule) -> bool:
    learned = (rule.status, rule.created_from) == ("active", "user_decision")
    return learned and (rule.expires_at is None or rule.expires_at > ctx.time)


def _remember_approval(ctx: HandlerContext, event: DecisionMade, subject: Subject) -> None:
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
    rule = _build(written, ctx.new_id(), "when")
    _save_answer(
        ctx, rule, [r.stored for r in own_rules(ctx).for_step(subject.name, subject.step_id)]
    )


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


def _save_answer(ctx: HandlerContext, rule: StoredRule, similar: list[StoredRule]) -> bool:
    """Save the rule unless it is there already. It replaces an earlier, different answer."""
    earlier = [
        other
        for other in similar
        if _is_standing_answer(ctx, other)
        and (other.rule_type, other.agent_id) == (rule.rule_type, rule.agent_id)
        and _question_of(other) == _question_of(rule)
    ]
    equal = [o for o in earlier if (o.trigger, o.action) == (rule.trigger, rule.action)]
    # Even if the answer cannot be saved, the one that the person has taken back must not hold.
    for other in earlier:
        if other not in equal:
            disable(ctx, other, "changed_answer")
    if equal:
        return False
    if not has_room(ctx):
        limit = ctx.policy.max_rules_per_user
        ctx.notify(
            "answer_not_remembered", f"Your answer is not remembered: you have {limit} rules."
        )
        return False
    save(ctx, rule, "learning")
    return True


def _question_of(rule: StoredRule) -> Json:
    """Its trigger, but any two bounds on one field answer the same question."""
    data = rule.trigger.get("data_pattern")
    if data and data["operator"] in _BOUNDS:
        return rule.trigger | {"data_pattern": data["field"]}
    return rule.trigger


def may_teach(case: Case, matches: list[Match]) -> bool:
    if case.error is None or case.error.code not in BUSY_CODES or not safety.may_teach(case):
        return False
    if case.protection is not None:
        return False
    rules = (match.rule.stored for match in matches)
    return not any(rule.rule_type == AutoRetry.NAME and rule.status == "active" for rule in rules)


def count_failure(ctx: HandlerContext, step: Step, case: Case, matches: list[Match]) -> bool:
    """Count the failure. True if it made a rule."""
    if case.error is None or not may_teach(case, matches):
        return False
    subject, pattern = _retry_scope(step)
    key = compound(pattern, case.error.code or "")
    rule_id = derive("retry", ctx.tenant, ctx.owner, key)
    if not _is_repeated(ctx, key) or not _may_make(ctx, rule_id):
        return False
    written = {
        "name": f"Retry {subject} after {case.error.code}",
        "rule_type": AutoRetry.NAME,
        "trigger_condition": {"step_pattern": pattern, "error_pattern": case.error.code},
        "action": {"type": "retry", "params": dict(LEARNED_BACKOFF)},
        "priority": 200,
        "created_from": "shadow_agent",
    }
    save(ctx, replace(build_rule(written, rule_id), learned_from_errors=key), "learning")
    ctx.delete(ERROR_WATCHES, key)
    return True


def reenable_retries(ctx: HandlerContext, step: Step) -> None:
    """The step completed, so the outage in which its plugin's retries turned off is over."""
    rules = own_rules(ctx)
    for rule in filter(None, map(rules.get, sorted(rules.auto_disabled_retries))):
        key = rule.stored.learned_from_errors or ""
        if key.startswith(compound(_retry_scope(step)[1], "")):
            watch = ctx.get(ERROR_WATCHES, key)
            if watch is None or not watch.unwanted:
                enable(ctx, rule.stored, "learning")


def _retry_scope(step: Step) -> tuple[str, str]:
    """What a learned retry is about, and its step pattern."""
    if step.plugin and step.action:
        return step.plugin, f"{escape(step.plugin)}_*"
    return step.name, escape(step.name)  # `<plugin>_*` would not match a step named by its id


def _is_repeated(ctx: HandlerContext, key: str) -> bool:
    watch = ctx.edit(ERROR_WATCHES, key) or ctx.put(ERROR_WATCHES, ErrorWatch(key=key), key)
    if watch.unwanted:
        return False
    window, needed = round(ctx.policy.retry_learn_hours * HOUR), ctx.policy.retry_learn_failures
    times = sorted([*watch.times, ctx.time])
    # The nearest are kept, so that one wrongly dated failure cannot crowd out the others.
    watch.times = sorted(times, key=lambda time: abs(time - ctx.time))[: 2 * needed]
    watch.due = ctx.stamp + window + 1
    spans = zip(times, times[needed - 1 :], strict=False)
    return any(first <= ctx.time <= last <= first + window for first, last in spans)


def _may_make(ctx: HandlerContext, rule_id: str) -> bool:
    before = ctx.get(RULES, rule_id)
    if before is None:
        return has_room(ctx)
    cooled_down = ctx.time - (before.deactivated_at or 0) >= ctx.policy.retry_relearn_hours * HOUR
    return before.deactivated_by == "low_score" and cooled_down


def follow_rule(ctx: HandlerContext, changed: RuleRevised) -> None:
    key = changed.rule.learned_from_errors
    if key is None or changed.by != "person":
        return
    if changed.after is not None and changed.after.status == "active":
        ctx.delete(ERROR_WATCHES, key)
    else:
        ctx.put(ERROR_WATCHES, ErrorWatch(key=key, unwanted=True), key)


def forget_errors(ctx: HandlerContext, watch: ErrorWatch) -> None:
    ctx.delete(ERROR_WATCHES, watch.key)
