"""Changing rules and answering questions, for routes and commands alike. Each write is an event."""

import time
import uuid
from typing import Any

import orjson

from habitus.engine.publishing import Outgoing
from habitus.memory.rules import queries, transfer
from habitus.memory.rules.insights.offers import rule_id_of
from habitus.schemas import outputs
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import (
    InsightApplied,
    InsightDismissed,
    RuleDeleted,
    RuleEdited,
    RuleRestored,
    RuleSaved,
    ShadowModeSet,
)
from habitus.schemas.steps import DecisionMade
from habitus.service.access import audit
from habitus.service.access.audit import Entry
from habitus.service.session import Session

_OPERATOR = "operator"  # the sender of a tenant's own events
_RULES_A_BATCH = 500


def now() -> int:
    return time.time_ns() // 1_000_000


async def save_rule(session: Session, user_id: str, rule: Json) -> Json:
    """Like each change of a rule here, it returns the rule with `change` and `conflicts`."""
    return _changed(await _write(session, RuleSaved, user_id, rule=rule))


async def edit_rule(session: Session, user_id: str, rule_id: str, changes: Json) -> Json:
    return _changed(await _write(session, RuleEdited, user_id, rule_id=rule_id, changes=changes))


async def restore_rule(session: Session, user_id: str, rule_id: str, version: int) -> Json:
    return _changed(await _write(session, RuleRestored, user_id, rule_id=rule_id, version=version))


async def delete_rule(session: Session, user_id: str, rule_id: str) -> Json:
    return _changed(await _write(session, RuleDeleted, user_id, rule_id=rule_id))


async def import_rules(session: Session, user_id: str, document: Any) -> Json:
    """Nothing is saved unless every rule passes its checks and there is room for all.

    `refused` is for what only the stream can know, such as a quarantine.
    """
    rules = transfer.checked_rules(document, session.settings)
    await session.read(lambda reader: transfer.check_room(reader, user_id, rules))
    database = session.backend.store.database
    report: Json = {"created": 0, "updated": 0, "conflicts": [], "refused": []}
    for start in range(0, len(rules), _RULES_A_BATCH):
        batch = rules[start : start + _RULES_A_BATCH]
        events = [_saving(session.tenant, user_id, rule) for rule in batch]
        entries = [
            Entry(session.tenant, RuleSaved.TYPE, f"rule_id={r['id']}", user_id) for r in batch
        ]
        rows = await audit.record(database, session.who, entries)
        outcomes = await session.backend.publisher.apply(events)
        settled = {
            row: _tally(report, rule["id"], outcome.outputs)
            for row, rule, outcome in zip(rows, batch, outcomes, strict=True)
        }
        await audit.settle(database, settled)
    return report


async def set_shadow_mode(session: Session, enabled: bool) -> None:
    await _write(session, ShadowModeSet, _OPERATOR, enabled=enabled)


async def answer(session: Session, user_id: str, request_id: str, **answer: Any) -> list[Json]:
    """`answer` holds the other fields of `decision-made`. Returns all that it caused."""
    return await _write(session, DecisionMade, user_id, request_id=request_id, **answer)


async def apply_insight(session: Session, user_id: str, insight_id: str) -> Json:
    """Returns its rule, which an earlier call may have created."""
    await _write(session, InsightApplied, user_id, insight_id=insight_id)
    return await session.read(lambda r: queries.get_rule(r, user_id, rule_id_of(insight_id), now()))


async def dismiss_insight(session: Session, user_id: str, insight_id: str) -> None:
    await _write(session, InsightDismissed, user_id, insight_id=insight_id)


async def _write(session: Session, event: type[Event], user_id: str, **fields: Any) -> list[Json]:
    return await session.write({**fields, "type": event.TYPE, "user_id": user_id})


def _changed(caused: list[Json]) -> Json:
    for output in caused:
        if output["type"] == outputs.DeadLetter.TYPE:
            raise Refusal(output["reason"], output["detail"])
    changed = next(output for output in caused if output["type"] == outputs.RuleChanged.TYPE)
    return {**changed["rule"], "change": changed["change"], "conflicts": changed["conflicts"]}


def _saving(tenant: str, user_id: str, rule: Json) -> Outgoing:
    event = {"id": uuid.uuid4().hex, "type": RuleSaved.TYPE, "tenant": tenant, "user_id": user_id}
    return Outgoing(orjson.dumps(event | {"rule": rule}), user_id, RuleSaved.TYPE)


def _tally(report: Json, rule_id: str, caused: list[Json]) -> audit.Outcome:
    try:
        saved = _changed(caused)
    except Refusal as refusal:
        report["refused"].append({"id": rule_id, "detail": refusal.detail})
        return "refused"
    report["created" if saved["change"] == "created" else "updated"] += 1
    report["conflicts"] += [{"id": rule_id, **conflict} for conflict in saved["conflicts"]]
    return "applied"
