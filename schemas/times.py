"""Times are whole milliseconds since the epoch inside habitus, and RFC 3339 in UTC outside."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

SECOND = 1000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?", re.ASCII)
_FRACTIONS = [f".{rest:03d}Z" for rest in range(SECOND)]
# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 100_000_000_000
# The years 2 to 9000, which leaves room to add any retention and any zone's offset.
_EARLIEST, LATEST = -62_100_000_000_000, 221_845_392_000_000


def parse_time(value: object) -> int:
    """RFC 3339 (UTC if it has no zone), or epoch seconds or milliseconds."""
    if isinstance(value, str):
        if len(value) > 19 and value[4] == "-":  # the usual spelling needs no more than this
            try:
                time = (datetime.fromisoformat(value.upper()) - _EPOCH) // _MILLISECOND
            except (ValueError, TypeError):
                pass
            else:
                return time if _EARLIEST <= time <= LATEST else check_time(time)
        value = _from_text(value.strip())
    if isinstance(value, datetime):
        aware = value if value.tzinfo else value.replace(tzinfo=UTC)
        found: float = (aware - _EPOCH) // _MILLISECOND
    elif isinstance(value, int | float) and not isinstance(value, bool):
        found = value if abs(value) >= _MILLISECONDS_FROM else value * SECOND
    else:
        raise ValueError("not an RFC 3339 time, nor epoch seconds or milliseconds")
    return check_time(found)


def check_time(milliseconds: float) -> int:
    if not _EARLIEST <= milliseconds <= LATEST:
        raise ValueError("outside the years 2 to 9000")
    return round(milliseconds)


def _from_text(text: str) -> datetime | float | None:
    if _NUMBER.fullmatch(text):
        return float(text)
    if text[16:19] == ":60":  # a leap second
        text = f"{text[:17]}59{text[19:]}"
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        return None


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=time)


@lru_cache(maxsize=4096)
def _whole_second(second: int) -> str:
    return to_datetime(second * SECOND).isoformat()[:19]


def format_time(time: int) -> str:
    return _whole_second(time // SECOND) + _FRACTIONS[time % SECOND]
