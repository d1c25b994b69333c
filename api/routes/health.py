"""Liveness and readiness."""

import time

from fastapi import APIRouter, Request

from habitus.schemas.times import format_time
from habitus.service.readiness import readiness

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def liveness() -> dict[str, str]:
    """The process is up. It asks no service."""
    now = format_time(time.time_ns() // 1_000_000)
    return {"status": "ok", "service": "memory-nightly", "time": now}


@router.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """503 while Kafka, Postgres or the file is away. Without Redis it says `degraded`."""
    return readiness(await request.app.state.backend.states())
