"""What the schedule does for one user. Doing it again for the same night changes nothing more."""

from zoneinfo import ZoneInfo

import structlog

from habitus.jobs.access import User
from habitus.jobs.compress import compress
from habitus.jobs.digest import digest
from habitus.jobs.evolve import evolve
from habitus.memory.playbooks.records import PROFILES
from habitus.schemas.conversations import DayDigested
from habitus.schemas.nightly import DigestRequest, EvolveRequest
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.times import HOUR, format_time, to_datetime

log = structlog.get_logger()
_LONGEST_HIGHLIGHT = 4000


async def run_jobs(user: User, settings: NightlySettings, night: int, now: int) -> None:
    profile = await user.read(lambda reader, user_id: reader.view(user_id).get(PROFILES))
    if profile is None:  # erased since the night began
        return
    jobs = {name.strip() for name in settings.nightly_jobs.split(",")}
    if "digest" in jobs:
        await _publish_digest(user, settings.nightly_timezone, night, now)
    if "evolve" in jobs and profile.signals != profile.signals_evolved:
        reply = await evolve(user, EvolveRequest(force=True), settings, now)
        if reply.status == "failed":
            log.warning(
                "evolve failed", tenant=user.access.tenant, user_id=user.id, cause=reply.reason
            )
    if "compress" in jobs:
        await compress(user, settings.compress_after_days, now)


async def _publish_digest(user: User, zone: str, night: int, now: int) -> None:
    """Of the day that has just ended, whether the jobs run before midnight or after it."""
    day = to_datetime(night - 12 * HOUR).astimezone(ZoneInfo(zone)).date()
    reply = await digest(user, DigestRequest(date=day, timezone=zone), now)
    highlights = [{**h.model_dump(), "text": h.text[:_LONGEST_HIGHLIGHT]} for h in reply.highlights]
    if highlights:
        name = f"digest-{format_time(night)}"
        await user.write(DayDigested.TYPE, now, id=name, date=reply.date, highlights=highlights)
