"""The dates that a query names, and whether a text says when something happened."""

import re
from datetime import UTC, datetime, timedelta

from habitus.schemas.times import DAY, parse_time, to_datetime

Period = tuple[int, int]

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"((?:19|20)\d\d)"
_WRITTEN = re.compile(rf"\b(?:{_DAY} (?:of )?)?({_MONTHS})\b(?: {_DAY}\b)?(?:,? ?{_YEAR}\b)?")
_NUMERIC = re.compile(rf"\b{_YEAR}(?:-(\d\d)(?:-(\d\d))?)?\b")
_DAYS_BACK = {"today": 1, "yesterday": 2, "this week": 7, "last week": 14, "last month": 62}
_SAYS_WHEN = re.compile(
    r"\b(yesterday|today|tonight|tomorrow|ago|recently|(mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(last|next|this|past) (night|morning|week|weekend|month|year|spring|summer|autumn|winter)"
    rf"|{_MONTHS.replace('may|', '')}|{_YEAR})\b",
    re.IGNORECASE,
)
# People tell of a thing in the days after it happened.
_TOLD_WITHIN = 7 * DAY


def says_when(text: str) -> bool:
    return _SAYS_WHEN.search(text) is not None


def named_period(query: str, now: int) -> Period | None:
    """When the thing asked about would have been said. A month with no year is the latest one."""
    query = query.casefold()
    for day_before, month_name, day_after, year in _WRITTEN.findall(query):
        day, month = day_before or day_after, _MONTHS.split("|").index(month_name) + 1
        if month_name != "may" or day or year or "in may" in query:
            today = to_datetime(now)
            return _period(int(year or today.year - (month > today.month)), month, int(day or 0))
    if found := _NUMERIC.search(query):
        return _period(*(int(part or 0) for part in found.groups()))
    days = next((days for phrase, days in _DAYS_BACK.items() if phrase in query), None)
    return None if days is None else (now - days * DAY, now + 1)


def _period(year: int, month: int, day: int) -> Period | None:
    try:
        start = datetime(year, month or 1, day or 1, tzinfo=UTC)
        end = start + timedelta(days=1 if day else 31 if month else 366)
        return parse_time(start), parse_time(end if day else end.replace(day=1)) + _TOLD_WITHIN
    except ValueError:
        return None
