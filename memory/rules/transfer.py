"""Rules as a document, to import, export or backtest."""

import json
from collections.abc import Mapping
from typing import Any

from habitus.memory.kernel.context import Reader
from habitus.memory.rules.records import RULES, TENANT, StoredRule, definition, rule_key_in
from habitus.memory.rules.rulebooks import Rulebook, Whose
from habitus.memory.rules.validate import parse_rule
from habitus.memory.values import digest
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json
from habitus.schemas.policy import Policy

_FAULTS_NAMED = 5
_ENVELOPE_BYTES = 4096


def export_rules(reader: Reader, whose: Whose) -> Json:
    """Oldest save first, so that importing them breaks ties in priority the same way."""
    return {"rules": _oldest_first(Rulebook.of(whose).stored_rules(reader))}


def standing_rules(reader: Reader, user_id: str | None) -> dict[str, list[Json]]:
    """By owner, as `export_rules` gives them: the shared rules, and one user's or every user's."""
    owners = reader.counts(RULES) if user_id is None else [TENANT, user_id]
    return {owner: _oldest_first(reader.view(owner).scan(RULES)) for owner in owners}


def _oldest_first(rules: list[StoredRule]) -> list[Json]:
    return [as_written(rule) for rule in sorted(rules, key=lambda rule: rule.saved)]


def as_written(rule: StoredRule) -> Json:
    """Its definition, less the fields that are blank."""
    written = definition(rule)
    if not rule.params:
        del written["action"]["params"]
    return {key: value for key, value in written.items() if value is not None}


def key_of_written(rule: Json) -> str:
    """Of a rule that was checked or exported."""
    return rule_key_in(rule.get("scope"), rule.get("role_id"), rule["id"])


def checked_rules(document: Any, policy: Policy, book: Rulebook | None = None) -> list[Json]:
    """The rules of `{"rules": [...]}`, of a list or of one rule, as they were understood.

    Raises `Refusal` unless every one could be saved. A rule with no id gets one from its
    content, so that importing a file twice makes no copies. With a `book`, all must be of it.
    """
    rules: dict[str, Json] = {}
    faults: list[Refusal] = []
    for number, written in enumerate(listed(document), 1):
        try:
            rule = checked_rule(written, policy, book)
            if (key := key_of_written(rule)) in rules:
                raise Refusal("invalid_rule", "rule.id: an earlier rule has the same id")
            rules[key] = rule
        except Refusal as refusal:
            detail = refusal.detail.removeprefix("rule.").removeprefix("rule: ")
            faults.append(Refusal(refusal.reason, f"rule {number}: {detail}"))
    if faults:
        details = [fault.detail for fault in faults[:_FAULTS_NAMED]]
        more = [f"and {len(faults) - _FAULTS_NAMED} more"] * (len(faults) > _FAULTS_NAMED)
        raise Refusal(faults[0].reason, "; ".join(details + more))
    return list(rules.values())


def check_room(reader: Reader, whose: Whose, rules: list[Json]) -> None:
    check_room_in(reader, {Rulebook.of(whose): rules})


def check_room_in(reader: Reader, books: Mapping[Rulebook, list[Json]]) -> None:
    """The tenant and its roles have their room in common."""
    totals: dict[str, int] = {}
    for book, rules in books.items():
        view, who = reader.view(book.owner), "user" if book.user_id else "tenant"
        new = sum(view.get(RULES, book.key(rule["id"])) is None for rule in rules)
        total = totals[book.owner] = totals.get(book.owner, view.count(RULES)) + new
        if total > (limit := view.policy.max_rules_per_user):
            raise Refusal("too_large", f"rules: that would make {total}; a {who} may have {limit}")


def listed(document: Any) -> list[Any]:
    if isinstance(document, dict) and "rules" in document:
        if others := sorted(document.keys() - {"rules"}):
            raise Refusal("invalid_rule", f"{others[0][:80]}: unknown key beside rules")
        document = document["rules"]
    if not isinstance(document, list | dict):
        raise Refusal("invalid_rule", "expected a rule, a list of rules, or {rules: [...]}")
    return document if isinstance(document, list) else [document]


def checked_rule(
    written: Any, policy: Policy, book: Rulebook | None = None, before: StoredRule | None = None
) -> Json:
    """The rule goes through JSON as its event will, so that it meets the same limits here.

    `before` is the rule that it replaces, as for `build_rule`.
    """
    if not isinstance(written, dict):
        raise Refusal("invalid_rule", "not a mapping of fields")
    raw = json.dumps({"rule": book.place(written) if book else written}).encode()
    if len(raw) + _ENVELOPE_BYTES > policy.max_event_bytes:
        raise Refusal("too_large", f"too large for an event of {policy.max_event_bytes} bytes")
    rule = parse_rule(parse_json(raw, policy.max_event_depth)["rule"], "", before)
    return as_written(rule) | {"id": rule.id or digest(definition(rule))}
