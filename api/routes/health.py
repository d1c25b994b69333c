"""Liveness, readiness and Prometheus metrics."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from habitus.api.http import Caller
from habitus.api.metrics import REGISTRY
from habitus.engine.metrics import Snapshot
from habitus.schemas.clock import wall_clock
from habitus.schemas.times import format_time
from habitus.service.deliveries import delivery_metrics
from habitus.service.dependency_metrics import dependency_metrics
from habitus.service.readiness import readiness
from habitus.service.scraping import in_time

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def liveness() -> dict[str, str]:
    """The process is up. It asks no service."""
    now = format_time(wall_clock())
    return {"status": "ok", "service": "memory-nightly", "time": now}


@router.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """503 while Kafka, Postgres or the file is away. Without Redis it says `degraded`."""
    return readiness(await request.app.state.backend.states())


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(caller: Caller) -> Response:
    """The installation's and this server's metrics. None names a user."""
    installation, dependencies, deliveries = await asyncio.gather(
        caller.backend.metrics(),
        in_time(dependency_metrics(caller)),
        in_time(delivery_metrics(caller.backend.store.database)),
    )
    found = [*installation, *dependencies, *deliveries, *REGISTRY.collect()]
    # Each series would be doubled by the time of its creation.
    for metric in found:
        metric.samples = [one for one in metric.samples if not one.name.endswith("_created")]
    return Response(generate_latest(Snapshot(found)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
