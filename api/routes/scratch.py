"""A UOW's scratch notes. `user_id` is needed only if several users have a UOW of one id."""

from collections.abc import Awaitable

from fastapi import HTTPException, Request

from habitus.api.http import Caller, id_router
from habitus.api.routes.memory import UowId
from habitus.memory.roles.scratch import NotYours
from habitus.schemas.envelope import Name
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json
from habitus.service import roles
from habitus.service.roles import Notes

router = id_router("memory")

_SCRATCH = "/v1/uows/{uow_id}/scratch"
_BODY = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}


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
