"""Workers take erased users out of the tables beside `state`, however the erasure came."""

import asyncio
from functools import partial

from habitus.memory.erasure.tombstones import erased_at
from habitus.schemas.settings import Settings
from habitus.storage.erasures import erasure_counts, forget_beside, named_beside
from habitus.storage.store import Store

_PAUSE_SECONDS = 30
_NAMES_AT_ONCE = 500


async def tidy(store: Store, tenant: str) -> None:
    """A user whose rows are all newer than their erasure has started afresh, and is left alone."""
    since = await named_beside(store.database, tenant)
    names = list(since)
    for first in range(0, len(names), _NAMES_AT_ONCE):
        page = partial(erased_at, people=names[first : first + _NAMES_AT_ONCE])
        for name, at in (await store.read(tenant, page)).items():
            if since[name] <= at:
                await forget_beside(store.database, tenant, name)


async def run(settings: Settings) -> None:
    """The task beside the stream."""
    store, done = Store(settings), dict[str, int]()
    try:
        while True:
            for tenant, count in (await erasure_counts(store.database)).items():
                if done.get(tenant) != count:
                    await tidy(store, tenant)
                    done[tenant] = count
            await asyncio.sleep(_PAUSE_SECONDS)
    finally:
        await store.close()
