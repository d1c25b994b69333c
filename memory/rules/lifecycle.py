"""Creating, replacing, disabling and deleting rules, and keeping their versions.

The context is the rule's owner's: a user's, or for a shared rule the tenant's.
"""

from msgspec.structs import astuple, replace

from habitus.memory.kernel.context import HandlerContext, Reader, View
from habitus.memory.kernel.messages import Signal
from habitus.memory.rules.conflicts import find_conflicts
from habitus.memory.rules.index import Fingerprint
from habitus.memory.rules.records import (
    RULES,
    SEQUENCE,
    VERSIONS,
    ChangedBy,
    RuleVersion,
    StoredRule,
    next_number,
    show_rule,
)
from habitus.memory.rules.stats import counts_of, drop_counts, edit_counts
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import RuleChange, RuleChanged
from habitus.schemas.rules import ADMIN

VERSIONS_KEPT = 20
_DAYS_AFTER_DELETION = 30


class RuleRevised(Signal):
    """`before` is None for a new rule, and `after` for a deleted one."""

    before: StoredRule | None
    after: StoredRule | None
    change: RuleChange
    by: ChangedBy

    @property
    def rule(self) -> StoredRule:
        rule = self.after or self.before
        assert rule is not None
        return rule


class SharedRuleRevised(RuleRevised):
    """The same, on the tenant's lane."""


def has_room(ctx: HandlerContext) -> bool:
    return ctx.count(RULES) < ctx.policy.max_rules_per_user


def save(ctx: HandlerContext, rule: StoredRule, by: ChangedBy, author: str = "") -> StoredRule:
    """Create the rule, or replace the one with its id and keep that one's counts."""
    before = ctx.get(RULES, rule.key)
    if before is None and not has_room(ctx):
        whose, kind = ("user", "") if rule.scope == "user" else ("tenant", " shared")
        most = ctx.policy.max_rules_per_user
        raise Refusal("too_large", f"rule: a {whose} may have {most}{kind} rules")
    number = next_number(ctx)
    rule = replace(rule, saved=number, era=number, created_at=ctx.time)
    change: RuleChange = "created"
    if before is not None:
        rule = _inherit(ctx, rule, before)
        if by == "person":
            change = "disabled" if before.status != rule.status == "inactive" else "updated"
    if rule.status == "inactive" and rule.deactivated_by is None:
        rule = replace(rule, deactivated_by=by, deactivated_at=ctx.time)
    return amend(ctx, rule, change, by, author)


def amend(
    ctx: HandlerContext, rule: StoredRule, change: RuleChange, by: ChangedBy, author: str = ""
) -> StoredRule:
    """Store a new version of the rule, and tell everyone."""
    before = ctx.get(RULES, rule.key)
    live = rule.status in ("active", "shadow")
    rule = replace(
        rule,
        version=(before.version if before else _last_version(ctx, rule.key)) + 1,
        updated_at=ctx.time,
        due=rule.expires_at if live else None,
    )
    ctx.put(RULES, rule, rule.key)
    _publish(ctx, RuleRevised(before, rule, change, by), author)
    return rule


def disable(ctx: HandlerContext, rule: StoredRule, by: ChangedBy) -> None:
    off = replace(rule, status="inactive", deactivated_by=by, deactivated_at=ctx.time)
    amend(ctx, off, "disabled", by)


def enable(ctx: HandlerContext, rule: StoredRule, by: ChangedBy) -> None:
    """It keeps its place among the rules, and its score starts afresh."""
    on = replace(rule, status="active", deactivated_by=None, deactivated_at=None)
    amend(ctx, _inherit(ctx, replace(on, era=next_number(ctx)), rule), "updated", by)


def delete(ctx: HandlerContext, rule: StoredRule, by: ChangedBy, author: str = "") -> None:
    ctx.delete(RULES, rule.key)
    _publish(ctx, RuleRevised(rule, None, "deleted", by), author)
    drop_counts(ctx, rule.key)


def expire(ctx: HandlerContext, rule: StoredRule) -> None:
    expired = replace(rule, status="expired", deactivated_by="expiry", deactivated_at=ctx.time)
    amend(ctx, expired, "expired", "expiry")


def _inherit(ctx: HandlerContext, rule: StoredRule, before: StoredRule) -> StoredRule:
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
        if counts_of(ctx, rule.key):
            counts = edit_counts(ctx, rule.key)
            counts.successes = counts.failures = 0
            counts.review_asked = False
        return rule
    return replace(rule, era=before.era)


def _publish(ctx: HandlerContext, changed: RuleRevised, author: str) -> None:
    rule = changed.rule
    saved = changed.change in ("created", "updated")
    ctx.emit(
        RuleChanged,
        user_id=ctx.owner or author or ADMIN,
        change=changed.change,
        rule=show_rule(ctx, rule),
        conflicts=find_conflicts(ctx, rule, ctx.time) if saved else [],
    )
    _keep_version(ctx, rule, changed.change, changed.by)
    if rule.scope == "user":
        ctx.announce(changed)
    else:
        ctx.announce(SharedRuleRevised(*astuple(changed)))


def _keep_version(ctx: HandlerContext, rule: StoredRule, change: RuleChange, by: ChangedBy) -> None:
    version = RuleVersion(
        rule=rule,
        number=next_number(ctx),
        change=change,
        by=by,
        time=ctx.time,
        event_id=ctx.cause.root,
    )
    ctx.put(VERSIONS, version, version.key, rule.key)
    keys = ctx.keys(VERSIONS, rule.key)
    for key in keys[:-VERSIONS_KEPT]:
        ctx.delete(VERSIONS, key, rule.key)
    if change in ("created", "deleted"):
        due = ctx.after_days(_DAYS_AFTER_DELETION) if change == "deleted" else None
        for key in keys:
            if kept := ctx.edit(VERSIONS, key, rule.key):
                kept.due = due


def _last_version(view: View, rule_id: str) -> int:
    """A rule that is made again goes on counting, so that a number names one version."""
    return max((version.rule.version for version in view.scan(VERSIONS, rule_id)), default=0)


def forget_version(ctx: HandlerContext, version: RuleVersion) -> None:
    ctx.delete(VERSIONS, version.key, version.rule.key)


def last_change(view: View) -> int:
    """The number of the user's latest change of rules. It is the version of a client's copy."""
    sequence = view.get(SEQUENCE)
    return 0 if sequence is None else sequence.last


def rule_at(view: View, rule_id: str, number: int) -> tuple[StoredRule | None, int | None]:
    """The rule as the user's change of this number left it, and the time of its next change.

    The rule is None if there was none, or history no longer reaches it.
    """
    versions = view.scan(VERSIONS, rule_id) if number < last_change(view) else []
    later = [version for version in versions if version.number > number]
    if not later:
        return view.get(RULES, rule_id), None
    earlier = versions[: -len(later)]
    stood = earlier and earlier[-1].change != "deleted"
    return earlier[-1].rule if stood else None, later[0].time


def rules_at(reader: Reader, user_id: str, number: int) -> list[StoredRule]:
    view = reader.view(user_id)
    ids = {version.rule.key for _, version in reader.rows(VERSIONS, owner=user_id)}
    ids |= {rule.key for rule in view.scan(RULES)}
    view.state.prefetch_groups([view.bucket(VERSIONS, rule_id) for rule_id in ids])
    return [rule for rule_id in ids if (rule := rule_at(view, rule_id, number)[0])]


def rules_as_of(reader: Reader, user_id: str, rules_version: str) -> list[StoredRule] | None:
    """The rules that a command's `rules_version` names. None if history no longer reaches them.

    Changes are taken back, newest first, until what is left has that fingerprint.
    """
    if not rules_version:
        return []
    rules = {rule.key: rule for rule in reader.view(user_id).scan(RULES)}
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
        steps.append((version.rule.key, standing.get(version.rule.key)))
        standing[version.rule.key] = None if version.change == "deleted" else version.rule
    return steps[::-1]
