"""Values as a page shows them: plain text for the template to escape, and charts in percentages."""

import json
import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from habitus.schemas.envelope import Json
from habitus.schemas.times import DAY, HOUR, SECOND, parse_time
from habitus.service.rules import now

UNKNOWN = "\N{EM DASH}"
_UNITS = ((DAY, "d"), (HOUR, "h"), (60 * SECOND, "min"), (SECOND, "s"))
_TOP, _HEIGHT = 10, 160  # in pixels
_GRID_STEPS = 4
_LABEL_EVERY = 7


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def counted(value: int, noun: str, plural: str | None = None) -> str:
    return f"{value:,} {noun if value == 1 else plural or noun + 's'}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:.2g}" if 1e-4 <= amount < 0.01 else f"${amount:,.2f}"


def span(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    size, unit = next((pair for pair in _UNITS if milliseconds >= pair[0]), (1, "ms"))
    return f"{milliseconds / size:,.1f}".removesuffix(".0") + f" {unit}"


def ago(time: str) -> str:
    passed = now() - parse_time(time)
    if abs(passed) >= 30 * DAY:
        return time[:10]
    for size, unit in _UNITS[:-1]:
        if whole := abs(passed) // size:
            return f"{whole} {unit} ago" if passed > 0 else f"in {whole} {unit}"
    return "just now"


def until(time: str) -> str:
    left = parse_time(time) - now()
    return f"in {span(math.ceil(left / SECOND) * SECOND)}" if left > 0 else "now"


def clock(time: str) -> str:
    return time[11:16]


def moment(time: str) -> str:
    return f"{time[:10]} {time[11:19]} UTC"


def digest(text: str) -> str:
    """For the id of an element, whatever characters the text holds."""
    return sha256(text.encode()).hexdigest()[:20]


def pace(per_second: float | None) -> str:
    if per_second is None:
        return UNKNOWN
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.2g}/s"


def shell_word(text: str) -> str:
    return shlex.quote(text)


def words(name: str) -> str:
    return name.replace("_", " ").replace("-", " ")


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def brief(value: Any, most: int = 80) -> str:
    text = value if isinstance(value, str) else as_json(value)
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def route(*parts: str) -> str:
    """The path of a /v1 route, whatever characters its ids hold."""
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


FILTERS: dict[str, Callable[..., str]] = {
    show.__name__: show
    for show in (number, counted, percent, dollars, span, ago, words, as_json, brief)
} | {show.__name__: show for show in (until, clock, moment, digest, pace, shell_word)}


@dataclass(frozen=True, slots=True)
class Bar:
    day: str
    value: float
    x: float
    y: float
    height: float
    labelled: bool


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[Bar]
    slot: float  # the width that each bar has to itself
    grid: list[tuple[float, float]]  # a value, and its line's y

    @property
    def total(self) -> float:
        return sum(bar.value for bar in self.bars)


def by_day(points: list[Json], name: str, least_step: float) -> Chart:
    values = [point[name] or 0 for point in points]
    step = round_up(max(max(values) / _GRID_STEPS, least_step))
    scale, slot, floor = _HEIGHT / (step * _GRID_STEPS), 100 / len(points), _TOP + _HEIGHT
    bars = []
    for place, (point, value) in enumerate(zip(points, values, strict=True)):
        day, height = date.fromisoformat(point["date"]), max(value * scale, 1.5) if value else 0
        labelled = place % _LABEL_EVERY == _LABEL_EVERY // 2
        bars.append(
            Bar(f"{day.day} {day:%b}", value, place * slot, floor - height, height, labelled)
        )
    grid = [(step * line, floor - step * line * scale) for line in range(_GRID_STEPS + 1)]
    return Chart(bars, slot, grid)


def round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 3, 5, 10) if power * factor >= value)
