"""The digest of a user's day."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from habitus.jobs.access import User
from habitus.jobs.aside import aside
from habitus.memory.playbooks.digest import highlights
from habitus.memory.playbooks.queries import profile_of
from habitus.schemas.conversations import Highlight
from habitus.schemas.nightly import DigestReply, DigestRequest
from habitus.schemas.times import format_time, parse_time, to_datetime


async def digest(user: User, request: DigestRequest, now: int) -> DigestReply:
    zone, profile = ZoneInfo(request.timezone), await user.read(profile_of)
    day = request.date or to_datetime(now).astimezone(zone).date()
    start, end = _midnight(day, zone), _midnight(day + timedelta(days=1), zone)
    chosen = []
    if profile.latest_turn is not None and profile.latest_turn >= start:
        chosen = await aside(highlights, await user.memories(profile.turns), start, end)
    shown = [
        Highlight(role=m.role, text=m.text, createdAt=format_time(m.time).replace(".000Z", "Z"))
        for m in chosen
    ]
    return DigestReply(userId=user.id, date=day.isoformat(), highlights=shown)


def _midnight(day: date, zone: ZoneInfo) -> int:
    return parse_time(datetime.combine(day, time(), zone))
