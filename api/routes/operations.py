"""For operators: the audit trail, refused events, the lag and the latest answers."""

import json
from typing import Annotated, Self

from fastapi import APIRouter, Path, Query
from pydantic import ConfigDict, Field, model_validator

from habitus.api.http import Caller, Limit, Offset, Page
from habitus.schemas.envelope import Json, Model, Name
from habitus.service import dead_letters, operations
from habitus.service.access.audit import Change, trail
from habitus.service.dead_letters import Filter
from habitus.service.explain import parse_since
from habitus.service.resending import Resent, resend
from habitus.service.rules import now

router = APIRouter(tags=["operations"])
LetterId = Annotated[Name, Path()]
Most = Annotated[int, Field(ge=1, le=1000)]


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


class Listing(Filter):
    model_config = ConfigDict(extra="ignore")

    limit: Most = 100


class Letters(Model):
    """Newest first."""

    items: list[Json]


class Correction(Model):
    model_config = ConfigDict(extra="forbid")

    event: Annotated[Json | None, Field(description="Sent in place of the original.")] = None


class Selection(Model):
    """Either `ids`, or the latest `limit` letters `matching` a filter, which may be empty."""

    model_config = ConfigDict(extra="forbid")

    ids: Annotated[list[Name], Field(min_length=1, max_length=1000)] | None = None
    matching: Filter | None = None
    limit: Most = 1000

    @model_validator(mode="after")
    def _selects_one_way(self) -> Self:
        if (self.ids is None) == (self.matching is None):
            raise ValueError("give either ids or matching")
        return self


class Results(Model):
    """Oldest first. `more` says that older letters match too."""

    items: list[Resent]
    more: bool = False


@router.get("/v1/dead-letters")
async def list_dead_letters(caller: Caller, query: Annotated[Listing, Query()]) -> Letters:
    """The tenant's latest refused events, each with the start of its `original`."""
    found = await dead_letters.find(caller, query, query.limit)
    return Letters(items=await dead_letters.marked(caller, found))


@router.post("/v1/dead-letters/resend", response_model_exclude_unset=True)
async def resend_dead_letters(caller: Caller, body: Selection) -> Results:
    """Send several again, and wait for what comes of each."""
    if body.matching is None:
        letters = await dead_letters.with_ids(caller, body.ids or ())
    else:
        letters = await dead_letters.find(caller, body.matching, body.limit + 1)
    more = body.matching is not None and len(letters) > body.limit
    return Results(items=await resend(caller, letters[:-1] if more else letters), more=more)


@router.get("/v1/dead-letters/{letter_id}")
async def show_dead_letter(caller: Caller, letter_id: LetterId) -> Json:
    """One refused event, with all of its `original`."""
    return await dead_letters.whole(caller, letter_id)


@router.post("/v1/dead-letters/{letter_id}/resend", response_model_exclude_unset=True)
async def resend_dead_letter(
    caller: Caller, letter_id: LetterId, body: Correction | None = None
) -> Resent:
    """Send one again, as it was or corrected, and wait for what comes of it."""
    corrected = None if body is None or body.event is None else json.dumps(body.event).encode()
    (result,) = await resend(caller, await dead_letters.with_ids(caller, [letter_id]), corrected)
    return result


@router.get("/v1/parked")
async def list_parked(caller: Caller, limit: Limit = 100) -> Letters:
    """The tenant's outputs that were too large for Kafka, and so were never published."""
    return Letters(items=await dead_letters.parked_outputs(caller, limit))


class Latest(Model):
    """Newest first, from the end of a topic. For all of it, read the topic."""

    items: list[Json]


@router.get("/v1/lag")
async def lag(caller: Caller) -> operations.Lag:
    """The records that wait for a worker, by lane, for all tenants together."""
    return await operations.lag(caller.backend)


@router.get("/v1/commands")
async def recent_commands(
    caller: Caller, user_id: Name | None = None, limit: Limit = 100
) -> Latest:
    """The tenant's latest answers to step events."""
    return Latest(items=await operations.recent_commands(caller, user_id, limit))
