"""A dependency's history as charts that share one axis of time. Widths are in percentages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from habitus.api.console import formats
from habitus.memory.fleet.queries import Span, by_state, joined
from habitus.schemas.times import SECOND, parse_time

_HEIGHT = 96  # in pixels
_MOST_COLUMNS, _FEWEST_MINUTES, _MOST_LABELS = 180, 15, 5
_LABEL_MINUTES = (5, 10, 15, 30, 60, 120, 180, 360)


class Block(NamedTuple):
    x: float
    width: float
    kind: str  # its class
    title: str
    y: float = 0
    height: float = 0


@dataclass(frozen=True, slots=True)
class Plot:
    blocks: list[Block]
    grid: list[tuple[str, float]]  # a value, and its line's y
    peak: str


@dataclass(frozen=True, slots=True)
class Timeline:
    states: list[Block]
    errors: Plot
    pace: Plot
    held: Plot
    labels: list[tuple[str, float]]  # a time, and its x


def draw(history: list[Span]) -> Timeline:
    """It ends at the right edge, and a short history leaves the left empty."""
    length = max(len(history), _FEWEST_MINUTES)
    origin = _minute(history[-1]) + 1 - length
    each = math.ceil(len(history) / _MOST_COLUMNS)
    groups = [history[at : at + each] for at in range(0, len(history), each)]
    columns = [(joined(group), max(span.pace or 0 for span in group)) for group in groups]

    def block(span: Span, kind: str, words: str) -> Block:
        x, title = 100 * (_minute(span) - origin) / length, f"{formats.clock(span.start)}: {words}"
        return Block(x, 100 * span.minutes / length, kind, title)

    errors, paces, held = [], [], []
    for span, pace in columns:
        told = f"{span.errors:,} errors and {span.throttled:,} 429s in {span.calls:,} calls"
        errors.append((block(span, "throttled", told), span.error_rate or 0))
        errors.append((block(span, "down", told), span.errors / (span.calls or 1)))
        paces.append((block(span, "healthy", formats.pace(pace)), pace))
        held.append((block(span, "paused", f"{span.most_held:,} held"), span.most_held))
    every = next(one for one in _LABEL_MINUTES if length / one <= _MOST_LABELS)
    return Timeline(
        states=[block(span, span.state, span.state) for span in by_state(history)],
        errors=_plot(errors, 0.01, formats.percent),
        pace=_plot(paces, 0.01, formats.pace),
        held=_plot(held, 1, formats.number),
        labels=[
            (f"{minute // 60 % 24:02}:{minute % 60:02}", 100 * (minute - origin) / length)
            for minute in range(origin, origin + length)
            if minute % every == 0
        ],
    )


def _minute(span: Span) -> int:
    return parse_time(span.start) // (60 * SECOND)


def _plot(
    values: Sequence[tuple[Block, float]], least: float, show: Callable[[float], str]
) -> Plot:
    peak = max(value for _, value in values)
    top = 2 * formats.round_up(max(peak / 2, least))
    heights = [(block, max(_HEIGHT * value / top, 1.5)) for block, value in values if value]
    return Plot(
        [block._replace(y=_HEIGHT - height, height=height) for block, height in heights],
        [(show(top * share), _HEIGHT * (1 - share)) for share in (0, 0.5, 1)],
        show(peak),
    )
