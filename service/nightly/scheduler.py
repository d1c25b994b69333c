"""Each user's jobs, once a night. Workers share a queue in the store, and need no leader."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from zoneinfo import ZoneInfo

import structlog
from cronsim import CronSim

from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import Unavailable
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.settings import from_environment
from habitus.schemas.times import format_time, parse_time, to_datetime
from habitus.service.backend import Backend, Database
from habitus.service.nightly.users import Tenant, User

log = structlog.get_logger()
Work = Callable[[str, str, int], Awaitable[None]]  # tenant, user, night

_ATTEMPTS = 3


def latest_night(settings: NightlySettings, after: int, now: int) -> int | None:
    """The last time that the schedule fired in between. Nights that were missed count as one.

    A time that a change of clocks skips fires as the gap ends, and one that comes twice fires once.
    """
    start, latest = to_datetime(after).astimezone(ZoneInfo(settings.nightly_timezone)), None
    for night in map(parse_time, CronSim(settings.nightly_schedule_cron, start)):
        if night > now:
            break
        latest = night if night > after else latest
    return latest


@dataclass(frozen=True, slots=True)
class Schedule:
    """A user whose worker died, or whose jobs failed, is taken up again when the lease ends."""

    database: Database
    settings: NightlySettings
    work: Work
    lease_seconds: float = 60

    async def catch_up(self, now: int) -> None:
        """Begin the night if one is due, and work until no user is waiting."""
        for (last,) in await self.database.query("last_night", now):
            if (night := latest_night(self.settings, last, now)) is not None:
                await self.database.query("begin_night", last, night)
        while taken := await self.database.query("take", self.lease_seconds):
            await self._attempt(*taken[0])

    async def _attempt(self, tenant: str, user_id: str, night: int, attempt: int) -> None:
        about = {"tenant": tenant, "user_id": user_id, "night": format_time(night)}
        if attempt > _ATTEMPTS:
            log.error("gave up on a user's nightly jobs", **about)
        else:
            renewing = asyncio.create_task(self._renew(tenant, user_id))
            try:
                await self.work(tenant, user_id, night)
            except Unavailable as error:
                log.warning("put off a user's nightly jobs", cause=str(error), **about)
                await self.database.query("put_back", tenant, user_id)
                return
            except Exception:
                log.exception("a user's nightly jobs failed", **about)
                return
            finally:
                renewing.cancel()
            log.info("ran a user's nightly jobs", **about)
        await self.database.query("finish", tenant, user_id, night)

    async def _renew(self, tenant: str, user_id: str) -> None:
        while True:
            await asyncio.sleep(self.lease_seconds / 4)
            with suppress(Unavailable):
                await self.database.query("renew", tenant, user_id, self.lease_seconds)


async def run(backend: Backend) -> None:
    """The background task."""
    nightly = from_environment(NightlySettings)
    if not nightly.nightly_enabled:
        return

    async def work(tenant: str, user_id: str, night: int) -> None:
        # A worker whose users hold no conversations never loads numpy.
        jobs = await asyncio.to_thread(import_module, "habitus.service.nightly.jobs")
        user = User(Tenant(tenant, backend), user_id)
        await jobs.run_jobs(user, nightly, night, wall_clock())

    schedule = Schedule(backend.store.database, nightly, work)
    while True:
        await schedule.catch_up(wall_clock())
        await asyncio.sleep(nightly.nightly_poll_seconds)
