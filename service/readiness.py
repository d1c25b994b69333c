"""Whether the services answer, and what that means for a process that stands on them."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import TypeVar

from habitus.schemas.errors import HabitusError, Unavailable

T = TypeVar("T")
States = Mapping[str, str]  # by service: "ok", or the fault
ANSWER_SECONDS = 3


async def within(seconds: float, question: Awaitable[T]) -> T:
    """Unlike `wait_for`, it does not wait for the cancelling, which a frozen server holds up."""
    asking = asyncio.ensure_future(question)
    asking.add_done_callback(lambda task: task.cancelled() or task.exception())
    try:
        await asyncio.wait([asking], timeout=seconds)
    finally:
        late = asking.cancel()
    if late:
        raise Unavailable("no answer")
    return asking.result()


async def ask_services(**pings: Awaitable[object]) -> States:
    async def ask(ping: Awaitable[object]) -> str:
        try:
            await within(ANSWER_SECONDS, ping)
        except Exception as error:
            return str(error) if isinstance(error, HabitusError) else type(error).__name__
        return "ok"

    return dict(zip(pings, await asyncio.gather(*map(ask, pings.values())), strict=True))


def faults(states: States) -> list[str]:
    """Those that stop the work. Without Redis it is only slower."""
    return [
        f"{name}: {states[name]}" for name in states if name != "redis" and states[name] != "ok"
    ]


def readiness(states: States) -> dict[str, str]:
    if away := faults(states):
        raise Unavailable("; ".join(away))
    return {"status": "ok" if states.get("redis", "ok") == "ok" else "degraded", **states}
