"""Lays out a role's promoted paths: steps in a column, with an arc for each move between two."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt

from habitus.service.importers.learning.report import Pattern

WIDTH, BOX_WIDTH, BOX_HEIGHT = 640, 320, 28
_ROW, _MARGIN = 52, 8
_LEFT, _RIGHT = (WIDTH - BOX_WIDTH) // 2, (WIDTH + BOX_WIDTH) // 2
_LONGEST_LABEL = 44


@dataclass(frozen=True)
class Box:
    name: str
    label: str
    y: int
    terminal: bool


@dataclass(frozen=True)
class Arc:
    title: str
    curve: str
    width: float
    backward: bool


@dataclass(frozen=True)
class Picture:
    height: int
    boxes: list[Box]
    arcs: list[Arc]


def draw(patterns: list[Pattern]) -> Picture:
    steps = _in_usual_order(patterns)
    rows = {name: row for row, name in enumerate(steps, 1)}
    names = ["start", *steps, "end"]
    moves: Counter[tuple[int, int]] = Counter()
    for pattern in patterns:
        for move in pairwise([0, *(rows[name] for name in pattern.steps), len(names) - 1]):
            moves[move] += pattern.executions
    most = max(1, *moves.values())
    arcs = [
        Arc(
            f"{names[source]} → {names[target]}: {times:,}",
            _curve(source, target, len(names)),
            round(1 + 6 * sqrt(times / most), 1),
            backward=target <= source,
        )
        for (source, target), times in moves.most_common()
    ]
    boxes = [
        Box(name, _shorten(name), _middle(row), terminal=row in (0, len(names) - 1))
        for row, name in enumerate(names)
    ]
    return Picture(_middle(len(names) - 1) + BOX_HEIGHT // 2 + _MARGIN, boxes, arcs)


def _in_usual_order(patterns: list[Pattern]) -> list[str]:
    """By each step's mean place in the paths, so that most arcs run downward."""
    places: dict[str, float] = {}
    weights: Counter[str] = Counter()
    for pattern in patterns:
        for place, name in enumerate(pattern.steps):
            weight = max(pattern.executions, 1)
            places[name] = places.get(name, 0) + weight * (place + 0.5) / len(pattern.steps)
            weights[name] += weight
    return sorted(places, key=lambda name: (places[name] / weights[name], name))


def _middle(row: int) -> int:
    return _MARGIN + BOX_HEIGHT // 2 + row * _ROW


def _curve(source: int, target: int, rows: int) -> str:
    """Straight to the next row, round the right to a later one, round the left to go back."""
    top, bottom = _middle(source), _middle(target)
    if target == source + 1:
        return f"M{WIDTH // 2},{top + BOX_HEIGHT // 2} V{bottom - BOX_HEIGHT // 2 - 9}"
    reach = 44 + round(150 * abs(target - source) / rows)
    edge, side = (_RIGHT, 1) if target > source else (_LEFT, -1)
    top, bottom = top + 7 * side, bottom - 7 * side
    bend = edge + side * reach
    return f"M{edge},{top} C{bend},{top} {bend},{bottom} {edge + side * 9},{bottom}"


def _shorten(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
