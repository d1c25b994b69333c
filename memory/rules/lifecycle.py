"""Creating, replacing, disabling and deleting a user's rules."""

from dataclasses import dataclass

from msgspec.structs import replace

from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import when_due
from habitus.memory.rules import history
from habitus.memory.rules.conflicts import find_conflicts
from habitus.memory.rules.records import (
    RULE_COUNTS,
    RULES,
    Agency,
    StoredRule,
    next_number,
    show_rule,
)
from habitus.schemas import outputs
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import RuleChange


@dataclass(frozen=True, slots=True)
class RuleChanged:
    """Signal. `before` is None for a new rule, and `after` for a deleted one."""

    before: StoredRule | None
    after: StoredRule | None
    change: RuleChange
    by: Agency

    @property
    def rule(self) -> StoredRule:
        rule = self.after or self.before
        assert rule is not None
        return rule


def has_room(turn: Turn) -> bool:
    return turn.count(RULES) < turn.policy.max_rules_per_user


def save(turn: Turn, rule: StoredRule, by: Agency) -> StoredRule:
    """Create the rule, or replace the one with its id and keep that one's counts."""
    before = turn.get(RULES, rule.id)
    if before is None and not has_room(turn):
        raise Refusal("too_large", f"rule: a user may have {turn.policy.max_rules_per_user} rules")
    number = next_number(turn)
    rule = replace(rule, saved=number, era=number, created_at=turn.time)
    change: RuleChange = "created"
    if before is not None:
        rule = _inherit(turn, rule, before)
        if by == "person":
            change = "disabled" if before.status != rule.status == "inactive" else "updated"
    if rule.status == "inactive" and rule.deactivated_by is None:
        rule = replace(rule, deactivated_by=by, deactivated_at=turn.time)
    return amend(turn, rule, change, by)


def amend(turn: Turn, rule: StoredRule, change: RuleChange, by: Agency) -> StoredRule:
    """Store a new version of the rule, and tell everyone."""
    before = turn.get(RULES, rule.id)
    live = rule.status in ("active", "shadow")
    rule = replace(
        rule,
        version=(before.version if before else history.last_version(turn, rule.id)) + 1,
        updated_at=turn.time,
        due=rule.expires_at if live else None,
    )
    turn.put(RULES, rule, rule.id)
    _publish(turn, RuleChanged(before, rule, change, by))
    return rule


def disable(turn: Turn, rule: StoredRule, by: Agency) -> None:
    off = replace(rule, status="inactive", deactivated_by=by, deactivated_at=turn.time)
    amend(turn, off, "disabled", by)


def enable(turn: Turn, rule: StoredRule, by: Agency) -> None:
    """It keeps its place among the rules, and its score starts afresh."""
    on = replace(rule, status="active", deactivated_by=None, deactivated_at=None)
    amend(turn, _inherit(turn, replace(on, era=next_number(turn)), rule), "updated", by)


def delete(turn: Turn, rule: StoredRule, by: Agency) -> None:
    turn.delete(RULES, rule.id)
    _publish(turn, RuleChanged(rule, None, "deleted", by))
    turn.delete(RULE_COUNTS, rule.id)


def _inherit(turn: Turn, rule: StoredRule, before: StoredRule) -> StoredRule:
    same_answer = (rule.trigger, rule.action) == (before.trigger, before.action)
    same_threshold = rule.params.get("adaptive_threshold") == before.params.get(
        "adaptive_threshold"
    )
    rule = replace(
        rule,
        created_at=before.created_at,
        adapted=before.adapted and same_threshold,
        teaches=before.teaches if same_answer else None,
        learned_from_errors=before.learned_from_errors,
    )
    if rule.status == before.status == "inactive":
        rule = replace(
            rule, deactivated_by=before.deactivated_by, deactivated_at=before.deactivated_at
        )
    elif before.deactivated_by == "low_score":
        if counts := turn.edit(RULE_COUNTS, rule.id):
            counts.successes = counts.failures = 0
            counts.review_asked = False
        return rule
    return replace(rule, era=before.era)


def _publish(turn: Turn, changed: RuleChanged) -> None:
    rule = changed.rule
    saved = changed.change in ("created", "updated")
    turn.emit(
        outputs.RuleChanged,
        user_id=turn.owner,
        change=changed.change,
        rule=show_rule(turn, rule),
        conflicts=find_conflicts(turn, rule, turn.time) if saved else [],
    )
    history.note(turn, rule, changed.change, changed.by)
    turn.announce(changed)


def _expire(turn: Turn, rule: StoredRule) -> None:
    expired = replace(rule, status="expired", deactivated_by="expiry", deactivated_at=turn.time)
    amend(turn, expired, "expired", "expiry")


WIRING = [when_due(RULES, _expire)]
