"""Changing rules and answering questions, for routes and commands alike. Each write is an event.

`whose` is a user's id or a `Rulebook`. `author` is named for a change of a shared rule.
"""

import time
import uuid
from typing import Any

import orjson

from habitus.engine.publishing import Outgoing
from habitus.memory.rules import queries, transfer
from habitus.memory.rules.insights.offers import rule_id_of
from habitus.memory.rules.rulebooks import Rulebook, Whose
from habitus.schemas import outputs
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import (
    ADMIN,
    FOR_THE_TENANT,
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
from habitus.service.access.events import check_identity, check_scope, entry_for
from habitus.service.session import Session

OPERATOR = "operator"  # the sender of a tenant's own events
_RULES_A_BATCH = 500


def now() -> int:
    return time.time_ns() // 1_000_000


async def save_rule(session: Session, whose: Whose, rule: Json, author: str = ADMIN) -> Json:
    """Like each change of a rule here, it returns the rule with `change` and `conflicts`."""
    book = Rulebook.of(whose)
    check_scope(session.who, rule)
    return _changed(await _write(session, RuleSaved, book.user_id or author, rule=book.place(rule)))


async def edit_rule(
    session: Session, whose: Whose, rule_id: str, changes: Json, author: str = ADMIN
) -> Json:
    return await _change(session, RuleEdited, whose, author, rule_id=rule_id, changes=changes)


async def restore_rule(
    session: Session, whose: Whose, rule_id: str, version: int, author: str = ADMIN
) -> Json:
    return await _change(session, RuleRestored, whose, author, rule_id=rule_id, version=version)


async def delete_rule(session: Session, whose: Whose, rule_id: str, author: str = ADMIN) -> Json:
    return await _change(session, RuleDeleted, whose, author, rule_id=rule_id)


async def import_rules(session: Session, whose: Whose, document: Any, author: str = ADMIN) -> Json:
    """Nothing is saved unless every rule passes its checks and there is room for all.

    `refused` is for what only the stream can know, such as a quarantine.
    """
    book = Rulebook.of(whose)
    for written in transfer.listed(document):
        check_scope(session.who, written)
    rules = transfer.checked_rules(document, session.settings, book)
    await session.read(lambda reader: transfer.check_room(reader, book, rules))
    database, user_id = session.backend.store.database, book.user_id or author
    report: Json = {"created": 0, "updated": 0, "conflicts": [], "refused": []}
    for start in range(0, len(rules), _RULES_A_BATCH):
        batch = rules[start : start + _RULES_A_BATCH]
        savings = [_saving(session, user_id, rule) for rule in batch]
        events = [Outgoing(orjson.dumps(one), user_id, RuleSaved.TYPE) for one in savings]
        entries = [entry for one in savings if (entry := entry_for(session.who, one))]
        rows = await audit.record(database, session.who, entries)
        outcomes = await session.backend.publisher.apply(events)
        settled = {
            row: _tally(report, rule["id"], outcome.outputs)
            for row, rule, outcome in zip(rows, batch, outcomes, strict=True)
        }
        await audit.settle(database, settled)
    return report


async def set_shadow_mode(session: Session, enabled: bool) -> None:
    await _write(session, ShadowModeSet, OPERATOR, enabled=enabled)


async def answer(session: Session, user_id: str, request_id: str, **answer: Any) -> list[Json]:
    """`answer` holds the other fields of `decision-made`. Returns all that it caused."""
    return await _write(session, DecisionMade, user_id, request_id=request_id, **answer)


async def apply_insight(session: Session, user_id: str, insight_id: str) -> Json:
    """Returns its rule, which an earlier call may have created."""
    await _write(session, InsightApplied, user_id, insight_id=insight_id)
    whose = Rulebook.shared() if insight_id.startswith(FOR_THE_TENANT) else user_id
    return await session.read(lambda r: queries.get_rule(r, whose, rule_id_of(insight_id), now()))


async def dismiss_insight(session: Session, user_id: str, insight_id: str) -> None:
    await _write(session, InsightDismissed, user_id, insight_id=insight_id)


async def _write(session: Session, event: type[Event], user_id: str, **fields: Any) -> list[Json]:
    return await session.write({**fields, "type": event.TYPE, "user_id": user_id})


async def _change(
    session: Session, event: type[Event], whose: Whose, author: str, **fields: Any
) -> Json:
    book = Rulebook.of(whose)
    return _changed(await _write(session, event, book.user_id or author, **book.fields, **fields))


def _changed(caused: list[Json]) -> Json:
    for output in caused:
        if output["type"] == outputs.DeadLetter.TYPE:
            raise Refusal(output["reason"], output["detail"])
    changed = next(output for output in caused if output["type"] == outputs.RuleChanged.TYPE)
    return {**changed["rule"], "change": changed["change"], "conflicts": changed["conflicts"]}


def _saving(session: Session, user_id: str, rule: Json) -> Json:
    event = {"type": RuleSaved.TYPE, "tenant": session.tenant, "user_id": user_id, "rule": rule}
    check_identity(session.who, event)
    return {"id": uuid.uuid4().hex, **event}


def _tally(report: Json, rule_id: str, caused: list[Json]) -> audit.Outcome:
    try:
        saved = _changed(caused)
    except Refusal as refusal:
        report["refused"].append({"id": rule_id, "detail": refusal.detail})
        return "refused"
    report["created" if saved["change"] == "created" else "updated"] += 1
    report["conflicts"] += [{"id": rule_id, **conflict} for conflict in saved["conflicts"]]
    return "applied"
