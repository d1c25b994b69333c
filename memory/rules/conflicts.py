"""The active rules that could answer the same event as a rule being saved."""

from itertools import islice
from operator import attrgetter

from habitus.memory.kernel.view import View
from habitus.memory.rules.book import own_book
from habitus.memory.rules.records import RULES, StoredRule
from habitus.memory.rules.rivals import Rivals
from habitus.memory.rules.rule import Rule
from habitus.memory.rules.triggers.overlap import could_both_hold, data_overlaps
from habitus.memory.rules.types.base import title
from habitus.schemas.envelope import Json

MOST_LISTED = 100  # keeps a `rule-changed` within what Kafka will carry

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


def find_conflicts(view: View, saved: StoredRule, time: int) -> list[Json]:
    """The first `MOST_LISTED`, in the order in which they are tried."""
    if saved.status not in ("active", "shadow"):
        return []
    rule, book = Rule(saved), own_book(view)
    opposed = _ANSWERS - {saved.action} if saved.action in _ANSWERS else set()
    near = filter(None, map(book.live, view.index(RULES, Rivals).of(saved, opposed)))
    rivals = (o for o in sorted(near, key=attrgetter("order")) if _could_meet(rule, o, time))
    return list(islice(filter(None, (_conflict(rule, other) for other in rivals)), MOST_LISTED))


def _could_meet(rule: Rule, other: Rule, time: int) -> bool:
    ours, theirs = rule.trigger.step, other.trigger.step
    return (
        (ours is None or theirs is None or ours.overlaps(theirs))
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
    if _behaviour(rule) == _behaviour(other):
        kind, resolution = "redundant", f"Rule {title(theirs)} already does this: keep one."
    elif _contradict(rule, other):
        first = ours if rule.order < other.order else theirs
        kind, resolution = "contradictory_action", f"Rule {title(first)} is tried first."
    else:
        return None
    return {"type": kind, "rule_id": other.id, "resolution": resolution}


def _behaviour(rule: Rule) -> tuple[Json, str, Json]:
    return rule.stored.trigger, rule.stored.action, rule.type.model_dump()


def _contradict(rule: Rule, other: Rule) -> bool:
    actions = {rule.stored.action, other.stored.action}
    if len(actions) == 1 or not actions <= _ANSWERS:
        return False
    if "continue" in actions:  # it waives one field, and lets all else go on
        return rule.trigger.field == other.trigger.field
    return not ("auto_approve" in actions and actions & _NEVER_AT_APPROVALS)
