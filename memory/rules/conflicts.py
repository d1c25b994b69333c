"""The active rules that could answer the same event as a rule being saved."""

from operator import attrgetter

from habitus.memory.rules.book import Rule, RuleBook
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.triggers.overlap import could_both_hold, data_overlaps
from habitus.memory.rules.types.base import title
from habitus.schemas.envelope import Json

# The actions that answer a step. The others notify, delay or queue it, beside any answer.
_ANSWERS = {
    "continue",
    "skip",
    "skip_remaining",
    "stop",
    "fallback",
    "retry",
    "cache",
    "auto_approve",
}
_NEVER_AT_APPROVALS = {"skip", "fallback", "cache"}


def find_conflicts(book: RuleBook, saved: StoredRule, time: int) -> list[Json]:
    if saved.status not in ("active", "shadow"):
        return []
    rule = Rule(saved)
    step = rule.trigger.step
    exact = step is not None and step.is_literal
    near = book.for_step(step.prefix, step.prefix) if step and exact else book.live.values()
    rivals = [other for other in near if other.id != rule.id and _could_meet(rule, other, time)]
    found = (_conflict(rule, other) for other in sorted(rivals, key=attrgetter("order")))
    return [conflict for conflict in found if conflict]


def _could_meet(rule: Rule, other: Rule, time: int) -> bool:
    ours, theirs = rule.trigger.step, other.trigger.step
    return (
        (ours is None or theirs is None or ours.overlaps(theirs))
        and other.stored.status == "active"
        and other.in_force(rule.stored.agent_id or other.stored.agent_id, time)
        and not set(rule.type.READS).isdisjoint(other.type.READS)
        and could_both_hold(rule.stored.trigger, other.stored.trigger)
        and all(data_overlaps(a, b) for a in _data_patterns(rule) for b in _data_patterns(other))
    )


def _data_patterns(rule: Rule) -> list[Json]:
    patterns = [
        rule.stored.trigger.get("data_pattern"),
        *(rule.stored.params.get("conditions") or ()),
    ]
    return [{**p, "operator": p["operator"].strip().lower()} for p in patterns if p]


def _conflict(rule: Rule, other: Rule) -> Json | None:
    ours, theirs = rule.stored, other.stored
    if (ours.trigger, ours.action) == (theirs.trigger, theirs.action) and _params(rule) == _params(
        other
    ):
        kind, resolution = "redundant", f"Rule {title(theirs)} already does this: keep one of them."
    elif _contradict(rule, other):
        first = ours if rule.order < other.order else theirs
        kind, resolution = "contradictory_action", f"Rule {title(first)} is tried first."
    else:
        return None
    return {"type": kind, "rule_id": other.id, "resolution": resolution}


def _params(rule: Rule) -> Json:
    return rule.type.model_dump()


def _contradict(rule: Rule, other: Rule) -> bool:
    actions = {rule.stored.action, other.stored.action}
    if len(actions) == 1 or not actions <= _ANSWERS:
        return False
    if "continue" in actions:  # it waives one field, and lets all else go on
        return rule.trigger.field == other.trigger.field
    return not ("auto_approve" in actions and actions & _NEVER_AT_APPROVALS)
