"""What roles remember, acting on it, and a UOW's scratch notes.

For notes, `user_id` is needed only if several users have a UOW of one id.
"""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Annotated

from fastapi import HTTPException, Path, Query, Request
from pydantic import Field

from habitus.api.http import Caller, Page, Paging, RoleId, id_router
from habitus.memory.roles import queries
from habitus.memory.roles.queries import Explanation, explain
from habitus.memory.roles.scratch import NotYours
from habitus.memory.roles.shown import PatternStatus, ShownEntry, ShownPattern
from habitus.schemas import roles as events
from habitus.schemas.envelope import Id, Json, Label, Model, Name
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import MemoryView, Remembered
from habitus.schemas.parsing import parse_json
from habitus.schemas.roles import Key
from habitus.service import roles
from habitus.service.roles import Notes

router = id_router("memory")

UowId = Annotated[Id, Path()]
_MEMORY = "/v1/roles/{role_id}/memory"
_SCRATCH = "/v1/uows/{uow_id}/scratch"
_BODY = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}


class EffectiveMemory(Model):
    role_id: str
    actor_id: str | None
    memory: dict[str, Remembered]


class OfKey(Model):
    key: Key


class OfValue(OfKey):
    digest: Name | None = None


class OfEntry(OfKey):
    actor_id: Name | None = None


class Checkout(Model):
    user_id: Name
    role_id: Name | None = Field(None, description="Required, unless `guidance_only`.")
    actor_id: Name | None = None
    agent_id: Name | None = Field(None, description="The workflow. By default that of its steps.")
    limit: int | None = Field(None, ge=0, le=1000)
    attributes: dict[str, Label] | None = None
    guidance_only: bool = Field(False, description="Read no memory, and leave the notes alone.")


@dataclass(frozen=True, slots=True)
class BatchOutput:
    outputs: list[Json]


@router.get("/v1/roles")
async def list_roles(caller: Caller, paging: Paging) -> Page[queries.Role]:
    """The roles that remember anything."""
    return await paging.read(caller, queries.roles)


@router.get(_MEMORY)
async def effective_memory(
    caller: Caller,
    role_id: RoleId,
    actor_id: Name | None = None,
    limit: Annotated[int | None, Query(ge=1, le=1000)] = None,
) -> EffectiveMemory:
    """What a checkout would show the actor or, with none, a newcomer. It is not an access."""
    memory = await caller.read(lambda reader: queries.memory(reader, role_id, actor_id, limit))
    return EffectiveMemory(role_id=role_id, actor_id=actor_id, memory=memory)


@router.get(f"{_MEMORY}/entries")
async def list_entries(
    caller: Caller,
    role_id: RoleId,
    paging: Paging,
    actor_id: Name | None = None,
    blueprint: bool = False,
) -> Page[ShownEntry]:
    """Every entry, toxic ones too, or only one actor's, or only the blueprint's."""
    return await paging.read(
        caller, queries.entries, role_id, actor_id=actor_id, blueprint=blueprint
    )


@router.get(f"{_MEMORY}/patterns")
async def list_patterns(
    caller: Caller,
    role_id: RoleId,
    paging: Paging,
    status: PatternStatus | None = None,
) -> Page[ShownPattern]:
    """Patterns with their progress toward promotion, their lineage and any quarantine."""
    return await paging.read(caller, queries.patterns, role_id, status=status)


@router.get(f"{_MEMORY}/archive")
async def list_archive(
    caller: Caller,
    role_id: RoleId,
    paging: Paging,
    actor_id: Name | None = None,
) -> Page[ShownEntry]:
    """The entries that have decayed."""
    return await paging.read(caller, queries.archive, role_id, actor_id=actor_id)


@router.get(f"{_MEMORY}/explanation")
async def explain_key(
    caller: Caller, role_id: RoleId, key: Key, digest: Name | None = None
) -> Explanation:
    """Who taught each value of a key, and what quarantining it would take along."""
    return await caller.read(lambda reader: explain(reader, role_id, key, digest))


@router.post(f"{_MEMORY}/quarantine")
async def quarantine(caller: Caller, role_id: RoleId, body: OfValue) -> BatchOutput:
    """Quarantine one value of a key or, with no `digest`, all of them."""
    return BatchOutput(await roles.govern(caller, events.MemoryQuarantined, role_id, **dict(body)))


@router.post(f"{_MEMORY}/release")
async def release(caller: Caller, role_id: RoleId, body: OfValue) -> BatchOutput:
    """Release one value of a key or, with no `digest`, all, and what only they held back."""
    return BatchOutput(await roles.govern(caller, events.MemoryReleased, role_id, **dict(body)))


@router.post(f"{_MEMORY}/restore")
async def restore(caller: Caller, role_id: RoleId, body: OfEntry) -> BatchOutput:
    """Bring back an archived entry: the actor's or, with none, the blueprint's."""
    return BatchOutput(await roles.govern(caller, events.MemoryRestored, role_id, **dict(body)))


@router.post(f"{_MEMORY}/approve")
async def approve(caller: Caller, role_id: RoleId, body: OfValue) -> BatchOutput:
    """Let a held pattern into the blueprint."""
    return BatchOutput(await roles.govern(caller, events.PromotionApproved, role_id, **dict(body)))


@router.post(f"{_MEMORY}/reject")
async def reject(caller: Caller, role_id: RoleId, body: OfValue) -> BatchOutput:
    """Keep a held pattern out of the blueprint."""
    return BatchOutput(await roles.govern(caller, events.PromotionRejected, role_id, **dict(body)))


@router.post(
    "/v1/uows/{uow_id}/checkout", response_model=MemoryView, response_model_exclude_unset=True
)
async def check_out(caller: Caller, uow_id: UowId, body: Checkout) -> Json:
    """Take up a UOW: get the role's memory, its scratch notes, and guidance. It may be repeated."""
    return await roles.check_out(caller, uow_id=uow_id, **dict(body))


@router.post("/v1/uows/{uow_id}/flag")
async def flag(caller: Caller, uow_id: UowId, user_id: Name | None = None) -> BatchOutput:
    """Say that an ended UOW was wrong. What it used and what it taught are quarantined."""
    return BatchOutput(await roles.flag(caller, uow_id, user_id))


@router.get(_SCRATCH)
async def read_notes(
    caller: Caller, uow_id: UowId, actor_id: Name, user_id: Name | None = None
) -> Notes:
    """403 unless the actor has the UOW checked out, and 404 once it has ended."""
    return await _if_allowed(roles.read_notes(caller, uow_id, user_id, actor_id))


@router.patch(_SCRATCH, openapi_extra={"requestBody": _BODY})
async def write_notes(
    request: Request, caller: Caller, uow_id: UowId, actor_id: Name, user_id: Name | None = None
) -> Notes:
    """Set the notes in the body, by name. A null removes a note, and the others stay."""
    notes = parse_json(await request.body(), caller.settings.max_event_depth - 1)
    if not isinstance(notes, dict):
        raise Refusal("malformed", "the body is an object of notes by name")
    return await _if_allowed(roles.write_notes(caller, uow_id, user_id, actor_id, notes))


@router.get(f"{_SCRATCH}/archive")
async def archived_notes(caller: Caller, uow_id: UowId, user_id: Name | None = None) -> Notes:
    """For an admin: the notes as they stood when the UOW ended."""
    return await roles.archived_notes(caller, uow_id, user_id)


async def _if_allowed(notes: Awaitable[Notes]) -> Notes:
    try:
        return await notes
    except NotYours as refusal:
        raise HTTPException(403, refusal.detail) from None
