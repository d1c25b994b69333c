"""What a server does for access control beside its requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from habitus.api.access.keyring import Keyring
from habitus.api.access.rates import Rates
from habitus.schemas.errors import HabitusError
from habitus.service.access import audit
from habitus.service.backend import Backend

log = structlog.get_logger()
_SHARE_SECONDS = 0.25
_PRUNE_SECONDS = 3600


@asynccontextmanager
async def upkeep(backend: Backend, keyring: Keyring, rates: Rates) -> AsyncIterator[None]:
    tasks = [
        asyncio.create_task(keyring.keep_fresh()),
        asyncio.create_task(_share(rates, backend)),
        asyncio.create_task(_prune(backend, keyring.settings.audit_days)),
    ]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1)
        await keyring.database.close()


async def _share(rates: Rates, backend: Backend) -> None:
    while True:
        await asyncio.sleep(_SHARE_SECONDS)
        if not (spent := rates.take_unshared()):
            continue
        totals = await backend.share_spending(spent)
        for (tenant, count), total in zip(spent.items(), totals, strict=True):
            rates.hear(tenant, count, total)


async def _prune(backend: Backend, days: float) -> None:
    while True:
        try:
            await audit.prune(backend.store.database, days)
        except HabitusError as error:
            log.warning("the audit trail was not pruned", cause=str(error))
        await asyncio.sleep(_PRUNE_SECONDS)
