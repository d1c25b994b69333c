"""The geometry of bar charts. Widths are percentages, so a chart fits any screen."""

import math
from dataclasses import dataclass
from datetime import date

from habitus.schemas.envelope import Json

_TOP, _HEIGHT = 10, 160  # in pixels
_GRID_STEPS = 4
_LABEL_EVERY = 7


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
    step = _round_up(max(max(values) / _GRID_STEPS, least_step))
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


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 3, 5, 10) if power * factor >= value)
