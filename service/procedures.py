"""Changing procedures, for routes and commands alike. Each write is an event."""

import json
import time
from graphlib import TopologicalSorter
from typing import Any

from habitus.memory.procedures import advice, catalogue, discovery, queries, templates
from habitus.memory.procedures.records import PROCEDURES, StoredProcedure
from habitus.memory.procedures.saving import check_composition
from habitus.memory.procedures.validate import parse_procedure
from habitus.schemas import procedures as events
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json
from habitus.schemas.times import SECOND
from habitus.service.session import Session


async def save(session: Session, user_id: str, procedure: Json, *, replace: bool = True) -> Json:
    """Returns its `name`, the `change` and the `warnings`."""
    fields = {"procedure": procedure, "replace": replace}
    outputs = await _write(session, events.ProcedureSaved, user_id, **fields)
    changed = next(output for output in outputs if output["type"] == events.ProcedureChanged.TYPE)
    return {name: changed[name] for name in ("name", "change", "warnings")}


async def save_all(session: Session, user_id: str, written: list[Json]) -> list[Json]:
    """An import. All are checked before the first is saved, and callees go before callers."""
    parsed = parse_all(_as_sent(session, written))
    saved = await session.read(lambda reader: reader.view(user_id).scan(PROCEDURES))
    calls = {one.name: one.plan.callees for one in [*saved, *parsed.values()]}
    if len(calls) > max(len(saved), limit := session.settings.max_procedures_per_user):
        raise Refusal("too_large", f"a user has at most {limit} procedures")
    for one in parsed.values():
        check_composition(one.plan, calls, session.settings)
    order = TopologicalSorter(calls).static_order()
    return [await save(session, user_id, parsed[n].definition) for n in order if n in parsed]


def parse_all(written: list[Any]) -> dict[str, StoredProcedure]:
    parsed: dict[str, StoredProcedure] = {}
    for number, one in enumerate(written, 1):
        try:
            if not isinstance(one, dict):
                raise Refusal("invalid_procedure", "a procedure is an object")
            procedure, _ = parse_procedure(one, 0)
            if parsed.setdefault(procedure.name, procedure) is not procedure:
                raise Refusal(
                    "invalid_procedure", f"an earlier one is named {procedure.name!r} too"
                )
        except Refusal as refusal:
            raise Refusal(refusal.reason, f"number {number}: {refusal.detail}") from None
    return parsed


async def delete(session: Session, user_id: str, name: str) -> None:
    await _write(session, events.ProcedureDeleted, user_id, name=name)


async def forget_shortcut(session: Session, user_id: str, phrase: str) -> None:
    await _write(session, events.ShortcutDeleted, user_id, phrase=phrase)


async def install(
    session: Session, user_id: str, template: str, params: Json, name: str | None, replace: bool
) -> Json:
    procedure = templates.instantiate(template, params, name)
    return await save(session, user_id, procedure, replace=replace)


async def accept(
    session: Session, user_id: str, proposal_id: str, name: str | None, trigger: str | None
) -> Json:
    found = await session.read(lambda r: discovery.accepted(r, user_id, proposal_id, name, trigger))
    return await save(session, user_id, found, replace=False)


async def advise(session: Session, user_id: str) -> list[Json]:
    now = round(time.time() * SECOND)
    return await session.read(lambda reader: advice.advice(reader, user_id, now))


async def publish(session: Session, user_id: str, name: str) -> Json:
    """Lists a copy of the user's procedure as it stands, without its metrics."""
    procedure = await session.read(lambda reader: queries.definition(reader, user_id, name))
    await _write(session, events.ProcedurePublished, user_id, procedure=procedure)
    return await listing(session, name)


async def withdraw(session: Session, user_id: str, name: str) -> None:
    await _write(session, events.ProcedureWithdrawn, user_id, name=name)


async def vote(session: Session, user_id: str, name: str, value: int) -> Json:
    await _write(session, events.ProcedureVoted, user_id, name=name, vote=value)
    return await listing(session, name)


async def clone(
    session: Session, user_id: str, name: str, own_name: str | None, replace: bool
) -> Json:
    procedure = (await listing(session, name))["procedure"] | {"name": own_name or name}
    return await save(session, user_id, procedure, replace=replace)


async def listing(session: Session, name: str) -> Json:
    return await session.read(lambda reader: catalogue.listing_named(reader, name))


async def _write(session: Session, event: type[Event], user_id: str, **fields: Any) -> list[Json]:
    return await session.write({"type": event.TYPE, "user_id": user_id, **fields})


def _as_sent(session: Session, value: Any) -> Any:
    """As the worker will read it, with lone surrogates replaced and huge numbers as text."""
    try:
        return parse_json(json.dumps(value).encode(), session.settings.max_event_depth)
    except RecursionError:
        raise Refusal("too_large", "nested too deeply") from None
