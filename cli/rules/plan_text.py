"""A plan of rules, as JSON and as lines for a terminal."""

from collections import Counter
from collections.abc import Iterator

import orjson

from habitus.cli.memory_text import counted
from habitus.cli.rules import text as rule_text
from habitus.memory.rules import weakening
from habitus.memory.rules.plan import Change, Plan
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.transfer import as_written
from habitus.schemas.envelope import Json
from habitus.service.access.approvers import KeyHolders

_SIGNS = {"create": "+", "update": "~", "delete": "-"}
_MOST_SHOWN = 20
# What the first line of a change says already, or what nearly every rule has.
_IN_THE_ADDRESS = ("id", "scope", "role_id")
_USUAL = {"status": "active", "created_from": "manual", "enforced": False}
_CHANGED_BY = {
    "low_score": "for its low score",
    "quarantine": "by a quarantine",
    "erasure": "by an erasure",
}


def as_json(
    tenant: str, plan: Plan, conflicts: list[Json], backtest: Json | None, holders: KeyHolders
) -> Json:
    counts = Counter(change.action for change in plan.changes)
    return {
        "tenant": tenant,
        "summary": {action: counts[action] for action in ("create", "update", "delete")}
        | {"unchanged": plan.unchanged},
        "changes": [_change(change, holders) for change in plan.changes],
        "missing": [_named(change.book, change.rule.id) for change in plan.missing],
        "learned": [_named(one.book, one.rule["id"]) for one in plan.learned],
        "conflicts": conflicts,
        "backtest": backtest,
        "fingerprint": plan.fingerprint,
    }


def _named(book: Rulebook, rule_id: str) -> Json:
    return {"id": rule_id, **book._asdict()}


def _change(change: Change, holders: KeyHolders) -> Json:
    return {
        "action": change.action,
        **_named(change.book, change.rule.id),
        "source": change.source,
        "drift": change.drift,
        "weakens_guard": weakening.of_a_guard(change.before, change.after),
        "warnings": list(holders.warnings(change.after)),
        "fields": change.differences(),
        "before": change.before and as_written(change.before),
        "after": change.after and as_written(change.after),
    }


def _address(named: Json) -> str:
    whose = named["role_id"] or named["user_id"]
    return "/".join(filter(None, (named["scope"], whose, named["id"])))


def address_of(change: Change) -> str:
    return _address(_named(change.book, change.rule.id))


def done(change: Change) -> str:
    return f"{address_of(change)}: {change.action}d"


def applied(report: Json) -> str:
    return "Applied: {create} added, {update} changed, {delete} deleted.".format(
        **report["summary"]
    )


def lines(report: Json) -> Iterator[str]:
    for change in report["changes"]:
        yield from [*_change_lines(change), ""]
    missing, learned = ([_address(one) for one in report[name]] for name in ("missing", "learned"))
    yield from _section("Not in the folder, and kept unless you pass --prune", missing)
    yield from _section("Learned, and left alone", learned)
    yield from _section("Conflicts", [_conflict(found) for found in report["conflicts"]])
    if (tried := report["backtest"]) is not None:
        yield f"Backtest since {tried['since']}:"
        found = rule_text.backtest(tried) if tried["step_events"] else ["There were no steps."]
        yield from [*(f"  {line}".rstrip() for line in found), ""]
    weakened = [_address(change) for change in report["changes"] if change["weakens_guard"]]
    yield from _section("Guards that are weakened or removed", weakened)
    summary = report["summary"]
    if report["changes"]:
        yield "Plan: {create} to add, {update} to change, {delete} to delete.".format(**summary)
    else:
        yield f"No changes. Up to date: {counted(summary['unchanged'], 'rule')}."


def _section(title: str, found: list[str]) -> Iterator[str]:
    if found:
        yield from [f"{title}:", *(f"  {line}" for line in found[:_MOST_SHOWN])]
        if len(found) > _MOST_SHOWN:
            yield f"  and {len(found) - _MOST_SHOWN:,} more; --json lists them"
        yield ""


def _conflict(found: Json) -> str:
    return rule_text.conflict(_address(found["rule"]), found)


def _change_lines(change: Json) -> Iterator[str]:
    source = f"  ({change['source']})" if change["source"] else ""
    yield f"{_SIGNS[change['action']]} {_address(change)}{source}"
    if drift := change["drift"]:
        how = _CHANGED_BY.get(drift["by"], "outside the folder")
        yield f"    # {drift['change']} {how} at {drift['time']}"
    for how in change["weakens_guard"]:
        yield f"    ! {'removes' if change['action'] == 'delete' else 'weakens'} a guard: {how}"
    yield from (f"    ! {warning}" for warning in change["warnings"])
    for field in change["fields"]:
        name, values = (
            field["field"],
            [field[side] for side in ("before", "after") if side in field],
        )
        is_usual = name in _USUAL and values == [_USUAL[name]]
        if name not in _IN_THE_ADDRESS and not is_usual:
            sign = "~" if len(values) == 2 else "+" if "after" in field else "-"
            yield f"    {sign} {name}: {' -> '.join(orjson.dumps(v).decode() for v in values)}"
