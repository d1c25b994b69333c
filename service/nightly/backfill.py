"""Indexing the histories that release 0.1.0 stored, in the background.

Each page is an event of its own. On a file, the pages of a job that resumes itself are all one
transaction, which would hold up every other writer.
"""

import asyncio
import time

import structlog

from habitus.memory.kernel.context import Reader
from habitus.memory.recall.records import PROFILES
from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.recall import MemoriesIndexed
from habitus.service.backend import Backend
from habitus.service.nightly.users import Tenant, User

log = structlog.get_logger()
_PAUSE_SECONDS = 3600  # a restore can bring such histories back at any time
_USERS_AT_ONCE, _EVERY_TENANT = 500, 2**31 - 1


async def index_history(user: User) -> None:
    """It rests for as long as each page took, so that it has at most half of a lane's time."""
    while await user.read(_is_behind):
        began = time.monotonic()
        await user.write(MemoriesIndexed.TYPE, wall_clock())
        await asyncio.sleep(time.monotonic() - began)


def _is_behind(reader: Reader, user_id: str) -> bool:
    profile = reader.view(user_id).get(PROFILES)
    return profile is not None and profile.indexed < profile.turns


async def index_everyone(backend: Backend) -> None:
    """Any number of processes may do so at once: each page that one asks for is the next."""
    query = backend.store.database.query
    for (tenant,) in await query("tenants", _EVERY_TENANT):
        user_id = ""
        while behind := await query("unindexed", tenant, user_id, _USERS_AT_ONCE):
            for (user_id,) in behind:
                try:
                    await index_history(User(Tenant(tenant, backend), user_id))
                except Unavailable:
                    raise
                except HabitusError as error:
                    log.warning("put off an index", tenant=tenant, cause=str(error))


async def run(backend: Backend) -> None:
    """The background task."""
    while True:
        await index_everyone(backend)
        await asyncio.sleep(_PAUSE_SECONDS)
