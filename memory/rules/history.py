"""Each rule's latest versions, for rolling back and for explaining past answers."""

from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.view import Reader, View
from habitus.memory.kernel.wiring import when_due
from habitus.memory.rules.book import Fingerprint
from habitus.memory.rules.records import (
    RULES,
    VERSIONS,
    Agency,
    RuleVersion,
    StoredRule,
    next_number,
)
from habitus.schemas.outputs import RuleChange

VERSIONS_KEPT = 20
DAYS_AFTER_DELETION = 30


def note(turn: Turn, rule: StoredRule, change: RuleChange, by: Agency) -> None:
    version = RuleVersion(
        rule=rule,
        number=next_number(turn),
        change=change,
        by=by,
        time=turn.time,
        event_id=turn.cause.root,
    )
    turn.put(VERSIONS, version, version.key, rule.id)
    keys = turn.keys(VERSIONS, rule.id)
    for key in keys[:-VERSIONS_KEPT]:
        turn.delete(VERSIONS, key, rule.id)
    if change in ("created", "deleted"):
        due = turn.after_days(DAYS_AFTER_DELETION) if change == "deleted" else None
        for key in keys:
            if kept := turn.edit(VERSIONS, key, rule.id):
                kept.due = due


def last_version(view: View, rule_id: str) -> int:
    """A rule that is made again goes on counting, so that a number names one version."""
    return max((version.rule.version for version in view.scan(VERSIONS, rule_id)), default=0)


def rules_as_of(reader: Reader, user_id: str, rules_version: str) -> list[StoredRule] | None:
    """The rules that a command's `rules_version` names. None if history no longer reaches them.

    Changes are taken back, newest first, until what is left has that fingerprint.
    """
    if not rules_version:
        return []
    rules = {rule.id: rule for rule in reader.view(user_id).scan(RULES)}
    fingerprint = Fingerprint()
    for rule in rules.values():
        fingerprint.toggle(rule)
    steps_back = [] if fingerprint.text == rules_version else _steps_back(reader, user_id)
    for rule_id, earlier in steps_back:
        if later := rules.pop(rule_id, None):
            fingerprint.toggle(later)
        if earlier is not None:
            fingerprint.toggle(rules.setdefault(rule_id, earlier))
        if fingerprint.text == rules_version:
            break
    return list(rules.values()) if fingerprint.text == rules_version else None


def _steps_back(reader: Reader, user_id: str) -> list[tuple[str, StoredRule | None]]:
    """For each change, newest first: the rule's id, and what it was before."""
    versions = [version for _, version in reader.rows(VERSIONS, owner=user_id)]
    standing: dict[str, StoredRule | None] = {}
    steps = []
    for version in sorted(versions, key=lambda version: version.number):
        steps.append((version.rule.id, standing.get(version.rule.id)))
        standing[version.rule.id] = None if version.change == "deleted" else version.rule
    return steps[::-1]


WIRING = [when_due(VERSIONS, lambda turn, old: turn.delete(VERSIONS, old.key, old.rule.id))]
