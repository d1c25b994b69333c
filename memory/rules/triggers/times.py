"""`time_condition`: days and hours, where the rule's owner lives."""

from collections.abc import Callable
from functools import lru_cache
from zoneinfo import ZoneInfo

from habitus.memory.rules.case import Case
from habitus.schemas.envelope import Json
from habitus.schemas.rules import DAYS
from habitus.schemas.times import SECOND, to_datetime

_MINUTES_A_DAY = 24 * 60


def minutes(condition: Json) -> list[range]:
    """The minutes of the local day in which the condition holds."""
    hours = condition.get("hours") or {"start": 0, "end": 24}
    start, end = round(hours["start"] * 60), round(hours["end"] * 60)
    return [range(start, end)] if start <= end else [range(start, _MINUTES_A_DAY), range(end)]


def time_test(condition: Json) -> Callable[[Case], bool]:
    zone, spans = ZoneInfo(condition.get("timezone", "UTC")), tuple(minutes(condition))
    days = frozenset(DAYS.index(day) for day in condition.get("days") or DAYS)
    return lambda case: _holds_at(case.time // SECOND, zone, days, spans)


@lru_cache(maxsize=1024)  # events that come together mostly share their second
def _holds_at(second: int, zone: ZoneInfo, days: frozenset[int], spans: tuple[range, ...]) -> bool:
    local = to_datetime(second * SECOND).astimezone(zone)
    minute = local.hour * 60 + local.minute
    return local.weekday() in days and any(minute in span for span in spans)
