"""Refused events: finding them, and sending them again."""

import json
from typing import Annotated, Self

from fastapi import APIRouter, Path, Query
from pydantic import ConfigDict, Field, model_validator

from habitus.api.http import Caller, Limit
from habitus.schemas.envelope import Json, Model, Name
from habitus.service import dead_letters
from habitus.service.dead_letters import Filter
from habitus.service.resending import Resent, resend

router = APIRouter(tags=["operations"])
LetterId = Annotated[Name, Path()]
Most = Annotated[int, Field(ge=1, le=1000)]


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
