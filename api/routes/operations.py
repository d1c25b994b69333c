"""The stream's lag, and its latest answers."""

from fastapi import APIRouter

from habitus.api.http import Caller, Limit
from habitus.schemas.envelope import Json, Model, Name
from habitus.service import operations

router = APIRouter(tags=["operations"])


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
