"""What a role tells every user lane: its promoted rules, and which are in quarantine."""

from msgspec.structs import replace

from habitus.memory.hierarchy.letters import RulePromoted, RuleStanding, RuleWithdrawn
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.rules.book import key_of, own_book
from habitus.memory.rules.lifecycle import amend, delete, disable
from habitus.memory.rules.records import ROLE_RULES, StoredRule
from habitus.memory.rules.remembering import empty_field_rule
from habitus.memory.rules.teaching import (
    QUARANTINED_RULES,
    TEACHERS,
    Quarantined,
    held_use,
    is_quarantined,
    use_key,
)


def _promote(turn: Turn, letter: RulePromoted) -> None:
    use = letter.use
    rule = empty_field_rule(letter.step_pattern, letter.field, use.action, use.key)
    rule.teaches, rule.created_at, rule.updated_at = use, turn.time, turn.time
    turn.put(ROLE_RULES, rule, use.key, use.role_id)


def _follow_standing(turn: Turn, letter: RuleStanding) -> None:
    group, toxic = use_key(letter.use), letter.standing == "quarantined"
    if letter.after is None:
        if toxic:
            turn.put(QUARANTINED_RULES, Quarantined(), group)
        else:
            turn.delete(QUARANTINED_RULES, group)
    elif is_quarantined(turn, letter.use) != toxic:
        return  # a later letter has overtaken this one's pages
    keys = [key for key in turn.keys(TEACHERS, group) if key > (letter.after or "")]
    page = keys[: turn.policy.page_size]
    for teacher in turn.get_many(TEACHERS, ((key, group) for key in page)):
        _change_own_rules(turn.about(teacher.user_id, owner=teacher.user_id), letter)
    if len(keys) > len(page):
        turn.resume(replace(letter, after=page[-1]))


def _change_own_rules(turn: Turn, letter: RuleStanding) -> None:
    for rule in own_book(turn).about(letter.use.key):
        if held_use(rule) != letter.use:
            continue
        if rule.status == "active":
            if letter.standing == "quarantined":
                disable(turn, rule, "quarantine")
        elif letter.standing == "purged":
            delete(turn, rule, "quarantine")
        elif letter.standing == "released":
            restored = replace(rule, status="active", deactivated_by=None, deactivated_at=None)
            if _was_answered_anew(turn, rule):
                disable(turn, rule, "changed_answer")
            else:
                amend(turn, restored, "updated", "quarantine")


def _was_answered_anew(turn: Turn, rule: StoredRule) -> bool:
    return any(
        other.status == "active"
        and other.created_from == "user_decision"
        and (other.agent_id, other.trigger) == (rule.agent_id, rule.trigger)
        for other in own_book(turn).about(key_of(rule) or "")
    )


WIRING = [
    on(RulePromoted, _promote),
    on(RuleWithdrawn, lambda turn, letter: turn.delete(ROLE_RULES, letter.key, letter.role_id)),
    on(RuleStanding, _follow_standing),
]
