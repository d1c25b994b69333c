"""What roles remember, and an admin's say over it."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Path, Query

from habitus.api import governing
from habitus.api.caller import Caller
from habitus.api.paging import Limit, Page, Paging
from habitus.api.routing import id_router
from habitus.memory.hierarchy import listings
from habitus.memory.hierarchy.explain import Explanation, explain
from habitus.memory.hierarchy.shown import PatternStatus, ShownEntry, ShownPattern
from habitus.schemas import hierarchy as events
from habitus.schemas.envelope import Id, Json, Model, Name
from habitus.schemas.hierarchy import Key
from habitus.schemas.outputs import MemoryView, Remembered

router = id_router("memory")

RoleId = Annotated[Name, Path()]
UowId = Annotated[Id, Path()]
_MEMORY = "/v1/roles/{role_id}/memory"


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
    role_id: Name
    actor_id: Name | None = None
    limit: Limit | None = None


@dataclass(frozen=True, slots=True)
class Caused:
    outputs: list[Json]


@router.get("/v1/roles")
async def list_roles(caller: Caller, paging: Paging) -> Page[listings.Role]:
    """The roles that remember anything."""
    return await paging.read(caller, listings.roles)


@router.get(_MEMORY)
async def effective_memory(
    caller: Caller,
    role_id: RoleId,
    actor_id: Name | None = None,
    limit: Annotated[int | None, Query(ge=1, le=1000)] = None,
) -> EffectiveMemory:
    """What a checkout would show the actor or, with none, a newcomer. It is not an access."""
    memory = await caller.read(lambda reader: listings.memory(reader, role_id, actor_id, limit))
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
        caller, listings.entries, role_id, actor_id=actor_id, blueprint=blueprint
    )


@router.get(f"{_MEMORY}/patterns")
async def list_patterns(
    caller: Caller,
    role_id: RoleId,
    paging: Paging,
    status: PatternStatus | None = None,
) -> Page[ShownPattern]:
    """Patterns with their progress toward promotion, their lineage and any quarantine."""
    return await paging.read(caller, listings.patterns, role_id, status=status)


@router.get(f"{_MEMORY}/archive")
async def list_archive(
    caller: Caller,
    role_id: RoleId,
    paging: Paging,
    actor_id: Name | None = None,
) -> Page[ShownEntry]:
    """The entries that have decayed."""
    return await paging.read(caller, listings.archive, role_id, actor_id=actor_id)


@router.get(f"{_MEMORY}/explanation")
async def explain_key(
    caller: Caller, role_id: RoleId, key: Key, digest: Name | None = None
) -> Explanation:
    """Who taught each value of a key, and what quarantining it would take along."""
    return await caller.read(lambda reader: explain(reader, role_id, key, digest))


@router.post(f"{_MEMORY}/quarantine")
async def quarantine(caller: Caller, role_id: RoleId, body: OfValue) -> Caused:
    """Quarantine one value of a key or, with no `digest`, all of them."""
    return Caused(await governing.govern(caller, events.MemoryQuarantined, role_id, **dict(body)))


@router.post(f"{_MEMORY}/release")
async def release(caller: Caller, role_id: RoleId, body: OfValue) -> Caused:
    """Release one value of a key or, with no `digest`, all, and what only they held back."""
    return Caused(await governing.govern(caller, events.MemoryReleased, role_id, **dict(body)))


@router.post(f"{_MEMORY}/restore")
async def restore(caller: Caller, role_id: RoleId, body: OfEntry) -> Caused:
    """Bring back an archived entry: the actor's or, with none, the blueprint's."""
    return Caused(await governing.govern(caller, events.MemoryRestored, role_id, **dict(body)))


@router.post(f"{_MEMORY}/approve")
async def approve(caller: Caller, role_id: RoleId, body: OfValue) -> Caused:
    """Let a held pattern into the blueprint."""
    return Caused(await governing.govern(caller, events.PromotionApproved, role_id, **dict(body)))


@router.post(f"{_MEMORY}/reject")
async def reject(caller: Caller, role_id: RoleId, body: OfValue) -> Caused:
    """Keep a held pattern out of the blueprint."""
    return Caused(await governing.govern(caller, events.PromotionRejected, role_id, **dict(body)))


@router.post("/v1/uows/{uow_id}/checkout", response_model=MemoryView)
async def check_out(caller: Caller, uow_id: UowId, body: Checkout) -> Json:
    """Take up a UOW: be shown the role's memory, and be given the UOW's scratch notes."""
    return await governing.check_out(caller, uow_id, **dict(body))


@router.post("/v1/uows/{uow_id}/flag")
async def flag(caller: Caller, uow_id: UowId, user_id: Name | None = None) -> Caused:
    """Say that an ended UOW was wrong. What it used and what it taught are quarantined."""
    return Caused(await governing.flag(caller, uow_id, user_id))
