"""The procedures that a tenant's users share. A write names its user in the path."""

from typing import Annotated

from fastapi import Path, Query

from habitus.api.http import Caller, Limit, Offset, Page, id_router, page_of
from habitus.memory.procedures import catalogue
from habitus.schemas.envelope import Json, Model, Name
from habitus.schemas.procedures import Saved, Vote
from habitus.service import procedures

router = id_router("catalogue")

UserId = Annotated[Name, Path()]
_AS_USER = "/v1/users/{user_id}/catalogue"


class Listing(Model):
    name: str
    author: str
    version: int
    votes: int
    published_at: str
    procedure: Json


class Named(Model):
    name: Name


class Ballot(Named):
    vote: Vote = 1


class Cloning(Named):
    own_name: Name | None = None
    replace: bool = False


@router.get("/v1/catalogue", response_model=Page[Listing])
async def search_catalogue(
    caller: Caller,
    q: Annotated[str, Query(max_length=1000)] = "",
    category: Name | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Page[Json]:
    """The listings that hold every word of `q`, best liked first."""
    return page_of(await caller.read(lambda r: catalogue.search(r, q, category)), limit, offset)


@router.post(f"{_AS_USER}/publish", response_model=Listing)
async def publish_procedure(caller: Caller, user_id: UserId, body: Named) -> Json:
    """List a copy of one of the user's procedures, or a new version of it."""
    return await procedures.publish(caller, user_id, body.name)


@router.post(f"{_AS_USER}/withdraw", status_code=204)
async def withdraw_procedure(caller: Caller, user_id: UserId, body: Named) -> None:
    """Take the user's own listing out. Clones stay."""
    await procedures.withdraw(caller, user_id, body.name)


@router.post(f"{_AS_USER}/vote", response_model=Listing)
async def vote_on_procedure(caller: Caller, user_id: UserId, body: Ballot) -> Json:
    """Cast, change or take back the user's one vote."""
    return await procedures.vote(caller, user_id, body.name, body.vote)


@router.post(f"{_AS_USER}/clone", response_model=Saved)
async def clone_procedure(caller: Caller, user_id: UserId, body: Cloning) -> Json:
    """Save a listing as the user's own procedure."""
    return await procedures.clone(caller, user_id, body.name, body.own_name, body.replace)
