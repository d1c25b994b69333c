"""The events by which a person changes rules."""

from typing import Any

from habitus.memory.erasure.approvers import without_those_erased_since
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.rules.lifecycle import delete, save
from habitus.memory.rules.records import RULES, VERSIONS, StoredRule, definition, rule_key_in
from habitus.memory.rules.validate import build_rule, check_privacy, parse_rule
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import RuleDeleted, RuleEdited, RuleEvent, RuleRestored, RuleSaved, Scope


def existing(
    view: View, rule_id: str, scope: Scope | None = None, role_id: str | None = None
) -> StoredRule:
    """`view` is the owner's."""
    rule = view.get(RULES, rule_key_in(scope, role_id, rule_id))
    if rule is None:
        raise Refusal("not_found", f"rule_id: this {scope or 'user'} has no rule {rule_id!r}")
    return rule


def _named(view: View, event: RuleEvent) -> StoredRule:
    return existing(view, event.rule_id, event.scope, event.role_id)


def save_rule(ctx: HandlerContext, event: RuleSaved) -> None:
    _save(ctx, parse_rule(event.rule, ctx.new_id(), _replaced(ctx, event.rule)), event.user_id)


def _replaced(view: View, written: Json) -> StoredRule | None:
    """The rule of this id and scope, as far as those are well written."""
    rule_id, scope, role_id = (written.get(name) for name in ("id", "scope", "role_id"))
    is_named = isinstance(rule_id, str) and isinstance(role_id, str | None)
    return view.get(RULES, rule_key_in(scope, role_id, str(rule_id))) if is_named else None


def _save(ctx: HandlerContext, rule: StoredRule, author: str) -> None:
    save(ctx, without_those_erased_since(ctx, rule), "person", author)


def edit_rule(ctx: HandlerContext, event: RuleEdited) -> None:
    before = _named(ctx, event)
    written = _patched(definition(before), event.changes)
    # A learned rule holds step names that nobody checked, and it must be possible to turn it off.
    check_privacy({key: written.get(key) for key in (*event.changes, "rule_type")})
    rule = build_rule(written, before.id, before)
    for name in ("id", "scope", "role_id"):
        if getattr(rule, name) != getattr(before, name):
            raise Refusal("invalid_rule", f"rule.{name}: cannot be changed")
    if event.changes.get("status") and rule.status in ("active", "shadow"):
        _refuse_if_lapsed(ctx, rule)
    _save(ctx, rule, event.user_id)


def _refuse_if_lapsed(ctx: HandlerContext, rule: StoredRule) -> None:
    if rule.expires_at is not None and rule.expires_at <= ctx.time:
        raise Refusal("invalid_rule", "rule.expires_at: has passed; move or remove it as well")


def _patched(target: Any, patch: Any) -> Any:
    """A JSON merge patch (RFC 7396)."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _patched(merged.get(key), value)
    return merged


def restore_rule(ctx: HandlerContext, event: RuleRestored) -> None:
    for version in ctx.scan(VERSIONS, rule_key_in(event.scope, event.role_id, event.rule_id)):
        if version.rule.version == event.version:
            rule = build_rule(definition(version.rule), event.rule_id, version.rule)
            _save(ctx, rule, event.user_id)
            return
    raise Refusal("not_found", f"version: no version {event.version} of {event.rule_id!r} is kept")


def delete_rule(ctx: HandlerContext, event: RuleDeleted) -> None:
    delete(ctx, _named(ctx, event), "person", event.user_id)
