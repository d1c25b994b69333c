"""What the webhook's receiver has not taken."""

from typing import Annotated

from fastapi import APIRouter, Path

from habitus.api.http import Caller, Limit, Offset, Page
from habitus.schemas.envelope import Model, Name
from habitus.service import deliveries
from habitus.service.deliveries import KeptDelivery

router = APIRouter(tags=["operations"])
DeliveryId = Annotated[Name, Path(description="Its `webhook-id`.")]


class Affected(Model):
    deliveries: int


@router.get("/v1/deliveries")
async def list_deliveries(
    caller: Caller, limit: Limit = 100, offset: Offset = 0
) -> Page[KeptDelivery]:
    """The tenant's kept deliveries, oldest first."""
    found = await deliveries.list_kept(caller, limit + 1, offset)
    return Page(items=found[:limit], next_offset=offset + limit if len(found) > limit else None)


@router.post("/v1/deliveries/resend", status_code=202)
async def resend_deliveries(caller: Caller) -> Affected:
    """Have a worker try them now, in order."""
    return Affected(deliveries=await deliveries.resend_all(caller))


@router.post("/v1/deliveries/discard")
async def discard_deliveries(caller: Caller) -> Affected:
    """Give up all of the tenant's. Their questions stay open."""
    return Affected(deliveries=await deliveries.discard_all(caller))


@router.post("/v1/deliveries/{delivery_id}/resend", status_code=202)
async def resend_delivery(caller: Caller, delivery_id: DeliveryId) -> Affected:
    """Have a worker try this one now, ahead of its user's others."""
    await deliveries.resend(caller, delivery_id)
    return Affected(deliveries=1)


@router.post("/v1/deliveries/{delivery_id}/discard")
async def discard_delivery(caller: Caller, delivery_id: DeliveryId) -> Affected:
    """Give it up. Its question stays open."""
    await deliveries.discard(caller, delivery_id)
    return Affected(deliveries=1)
