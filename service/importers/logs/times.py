"""Reads the times of a log, in the spellings that tools and spreadsheets give them."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from dateutil import parser

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import NO_VALUE, SECOND, Options, normalise

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

_DAY = 86_400 * SECOND
_EXCEL_1970 = 25_569
_NUMBER = re.compile(r"\d{1,20}([.,]\d+)?([eE]\+?\d\d?)?", re.ASCII)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?)(?!\d)[.日]?[,:]?")
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)[,:]?")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_DAY_AND_YEAR = re.compile(r"\b\d\d?(st|nd|rd|th)?\b.*\b(19|20)\d\d\b|^\d\d?-\w{3}-\d\d\b")
_CLOCK = re.compile(r"(\d{8}T\d{4}|\d\d?:\d\d)")
_DOTTED_CLOCK = re.compile(r"^T?(\d\d?)\.(\d\d)(?:\.(\d\d))?")
# dateutil would read GMT+1 the POSIX way, as an hour behind.
_ZONE_NOISE = re.compile(r"(?:GMT|UTC)(?=[+-])|\s*[(\[][^()\[\]]*[)\]]$")
_ZONE_HOURS = {
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}

Written = tuple[int, str]
"""A line number and the time as it stands there."""


def microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // MICROSECOND


def iso_time(text: str) -> int | None:
    """The time, if it is in ISO 8601, which needs no other row to be understood."""
    try:
        return microseconds(datetime.fromisoformat(text)) if text[4:5] == "-" else None
    except ValueError:
        return None


def looks_like_a_time(text: str) -> bool:
    return bool(
        _YEAR_FIRST.match(text)
        or _YEAR_LAST.match(text)
        or _CLOCK.match(text)
        or (_MONTH_NAME.search(text) and _DAY_AND_YEAR.search(text[:40]))
    )


def read_column(column: Sequence[Written], options: Options, name: str) -> list[int | None]:
    """As `read_times`, for a column of a table, which may have gaps."""
    times = [None if options.time_format else iso_time(text) for _, text in column]
    others = {
        place: (line, text)
        for place, (line, cell) in enumerate(column)
        if times[place] is None and (text := normalise(cell)).lower() not in NO_VALUE
    }
    for place, time in zip(others, read_times(list(others.values()), options, name), strict=True):
        times[place] = time
    return times


def read_times(column: Sequence[Written], options: Options, name: str) -> Iterator[int]:
    """The times of a whole column, which together show their unit, or the order of their dates."""
    if not options.time_format and all(_is_number(text) for _, text in column):
        yield from _from_numbers([float(text.replace(",", ".")) for _, text in column])
        return
    day_first = options.day_first
    if day_first is None and not options.time_format:
        day_first = _find_order(column, name)
    for line, text in column:
        try:
            if options.time_format:
                yield microseconds(datetime.strptime(text, options.time_format))  # noqa: DTZ007
            else:
                yield microseconds(_from_text(text, bool(day_first)))
        except (ValueError, ArithmeticError, re.error):
            raise HabitusError(
                f"{name}, line {line}: cannot read the time {text[:60]!r}{_advice(options)}"
            ) from None


def _advice(options: Options) -> str:
    if options.time_format:
        return f" as --time-format {options.time_format!r}"
    if options.day_first is not None:
        return f" with --{'day' if options.day_first else 'month'}-first"
    return ": correct it, or give a --time-format such as '%d.%m.%Y %H:%M'"


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and not _COMPACT.fullmatch(text)


def _from_numbers(numbers: list[float]) -> Iterator[int]:
    """A spreadsheet's days, or time since 1970 in the unit that the largest number suggests."""
    largest = max(numbers, default=0)
    if largest < 80_000 and min(numbers, default=0) > _EXCEL_1970:
        return (int(round((days - _EXCEL_1970) * _DAY, -3)) for days in numbers)
    unit: float = SECOND
    while largest * unit >= 1e11 * SECOND:
        unit /= 1000
    return (round(number * unit) for number in numbers)


def _find_order(column: Sequence[Written], name: str) -> bool:
    """Whether the day comes first. A number over 12 anywhere in the column settles it."""
    proofs: dict[bool, str] = {}
    doubt = ""
    for line, text in column:
        if not _YEAR_FIRST.match(text) and (date := _YEAR_LAST.search(text)):
            first, second = int(date[1]), int(date[3])
            if max(first, second) > 12:
                proofs.setdefault(first > 12, f"line {line} has {date[0]}")
            elif first != second and not doubt:
                doubt = f"{name}, line {line}: {date[0]}"
    if len(proofs) > 1:
        raise HabitusError(
            f"{name}: {proofs[True]}, with the day first, but {proofs[False]}, with the month "
            "first: write all dates one way, so that --day-first or --month-first fits them"
        )
    if doubt and not proofs:
        raise HabitusError(
            f"{doubt} could be day/month or month/day, and no other date tells which: "
            "pass --day-first or --month-first"
        )
    return True in proofs


def _from_text(text: str, day_first: bool) -> datetime:
    text = _ZONE_NOISE.sub("", text)
    if date := _YEAR_FIRST.match(text):
        year, month, day = date.groups()
    elif date := _YEAR_LAST.search(text):
        day, month = date.group(1, 3) if day_first else date.group(3, 1)
        year = date[4] if len(date[4]) == 4 else ("19" if date[4] > "68" else "20") + date[4]
    elif _MONTH_NAME.search(text) or _COMPACT.fullmatch(text.partition("T")[0]):
        return _parse_whole(text)
    else:
        raise ValueError(text)
    clock = f"{text[: date.start()]} {text[date.end() :]}".strip().removeprefix("T")
    if dotted := _DOTTED_CLOCK.match(clock):
        clock = ":".join(dotted.groups("00")) + clock[dotted.end() :]
    text = f"{year}-{month:0>2}-{day:0>2} {clock}".strip()
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        midnight = datetime(int(year), int(month), int(day))  # noqa: DTZ001
        if ":" not in clock:
            raise
        return parser.parse(clock, default=midnight, tzinfos=_zone)


def _parse_whole(text: str) -> datetime:
    # dateutil fills what is missing from its default, so two defaults expose a partial date.
    defaults = datetime(2000, 1, 1), datetime(2004, 3, 2)  # noqa: DTZ001
    first, second = (parser.parse(text, default=day, tzinfos=_zone) for day in defaults)
    if first != second:
        raise ValueError(text)
    return first


def _zone(name: str | None, offset: int | None) -> int:
    if offset is not None or name is None:
        return offset or 0
    if name not in _ZONE_HOURS:
        raise ValueError(name)
    return _ZONE_HOURS[name] * 3600
