"""The audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query

from habitus.api.http import Caller, Limit, Offset, Page
from habitus.schemas.envelope import Name
from habitus.service.access.audit import Change, trail
from habitus.service.explain import parse_since
from habitus.service.rules import now

router = APIRouter(tags=["operations"])


@router.get("/v1/audit")
async def list_changes(
    caller: Caller,
    user_id: Annotated[Name | None, Query(description="Whose things were changed.")] = None,
    actor: Annotated[Name | None, Query(description="By whom, such as key:ID.")] = None,
    action: Name | None = None,
    since: Annotated[Name | None, Query(description="A time, or a span: 24h.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Page[Change]:
    """Who changed what in this tenant, newest first."""
    found = await trail(
        caller.backend.store.database,
        [caller.tenant],
        user_id=user_id,
        actor=actor,
        action=action,
        since=None if since is None else parse_since(since, now()),
        limit=limit + 1,
        offset=offset,
    )
    return Page(items=found[:limit], next_offset=offset + limit if len(found) > limit else None)
