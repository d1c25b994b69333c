"""What a worker does to be watched: it shares its counts, and keeps its probes' answers fresh."""

import asyncio
from contextlib import aclosing, suppress

from habitus.agents.health import Health
from habitus.agents.metrics import tally
from habitus.schemas.errors import HabitusError
from habitus.schemas.readiness import ask_services
from habitus.schemas.settings import Settings
from habitus.storage.mirror import Mirror
from habitus.storage.store import Store
from habitus.storage.tallies import Tallies
from habitus.streams.probe import Pinger

_SHARE_SECONDS, _ASK_SECONDS = 1, 2


async def share_counts(settings: Settings, store: Store) -> None:
    """Until it is cancelled, and then once more. What Redis misses, it gets later."""
    async with aclosing(Tallies(settings.address("redis_url"), store)) as tallies:
        while True:
            try:
                await asyncio.sleep(_SHARE_SECONDS)
            finally:
                with suppress(HabitusError):  # counting is no reason to stop a worker
                    await tallies.add({key: n for key, n in tally.items() if key != "polls"})


async def watch_services(settings: Settings, store: Store, mirror: Mirror, health: Health) -> None:
    kafka = Pinger(settings)
    try:
        while True:
            states = await ask_services(
                kafka=kafka.ping(), postgres=store.ping(), redis=mirror.ping()
            )
            restarts = sum(n for key, n in tally.items() if key.startswith("restarts "))
            health.note(states, tally["polls"], restarts)
            await asyncio.sleep(_ASK_SECONDS)
    finally:
        await kafka.close()
