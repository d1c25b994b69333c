"""Prometheus metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from habitus.api.metrics import REGISTRY
from habitus.engine.metrics import Snapshot

router = APIRouter(tags=["health"])


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """The installation's and this server's metrics. None names a tenant or a user."""
    found = [*await request.app.state.backend.metrics(), *REGISTRY.collect()]
    # Each series would be doubled by the time of its creation.
    for metric in found:
        metric.samples = [one for one in metric.samples if not one.name.endswith("_created")]
    return Response(generate_latest(Snapshot(found)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
