"""Liveness and readiness."""

import asyncio
import time

from fastapi import APIRouter, Request

from habitus.api.gateway import Gateway
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.times import format_time

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def liveness() -> dict[str, str]:
    """The process is up. It asks no service."""
    now = format_time(time.time_ns() // 1_000_000)
    return {"status": "ok", "service": "memory-nightly", "time": now}


@router.get("/readyz")
async def readiness(request: Request) -> dict[str, str]:
    """503 while Kafka or Postgres is away. Without Redis it is slower, and says `degraded`."""
    gateway: Gateway = request.app.state.gateway
    checks = {
        "kafka": gateway.publisher.ping(),
        "postgres": gateway.store.ping(),
        "redis": gateway.mirror.ping(),
    }
    results = await asyncio.gather(
        *(asyncio.wait_for(check, 5) for check in checks.values()), return_exceptions=True
    )
    states = {
        name: "ok"
        if error is None
        else str(error)
        if isinstance(error, HabitusError)
        else "no answer"
        for name, error in zip(checks, results, strict=True)
    }
    if away := [
        f"{name}: {states[name]}" for name in ("kafka", "postgres") if states[name] != "ok"
    ]:
        raise Unavailable("; ".join(away))
    return {"status": "ok" if states["redis"] == "ok" else "degraded", **states}
