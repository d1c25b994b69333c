"""The ratios as an SVG chart, on a logarithmic scale."""

import math

from benchmarks.speed.ratios import Result
from benchmarks.svg import BAD, GOOD, GRID, INK, document, line, text

_WIDTH, _LEFT, _RIGHT, _ROW = 820, 310, 740, 26
_TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)


def chart(results: dict[str, Result]) -> str:
    parts, y = [], 8
    for is_rate, title in ((True, "Rates: right is better"), (False, "Costs: left is better")):
        parts.append(text(12, (y := y + _ROW) - 2, title, 'font-weight="bold"'))
        for result in results.values():
            if result.row.is_rate == is_rate:
                parts += _row(result, y := y + _ROW)
    bottom = y + _ROW // 2 + 4
    grid = [line(_x(tick), 20, _x(tick), bottom, GRID, 2 if tick == 1 else 1) for tick in _TICKS]
    grid += [text(_x(tick), bottom + 12, f"{tick:g}", 'text-anchor="middle"') for tick in _TICKS]
    legend = "Ours over the peer's. Dot: median. Bar: lowest to highest. Black mark: target."
    parts.append(text(_WIDTH / 2, bottom + 36, legend, 'text-anchor="middle"'))
    return document("habitus beside its peers", _WIDTH, bottom + 52, grid + parts)


def _row(result: Result, y: int) -> list[str]:
    colour, ratio, target = GOOD if result.holds else BAD, result.ratio, _x(result.row.target)
    label = f"{ratio.median:.3g}{'' if result.holds else ' misses'}"
    return [
        text(12, y, result.row.title),
        line(target, y - 9, target, y + 9, INK, 2),
        line(_x(ratio.low), y, _x(ratio.high), y, colour, 4),
        f'<circle cx="{_x(ratio.median):.1f}" cy="{y}" r="5" fill="{colour}"/>',
        text(_WIDTH - 8, y, label, f'text-anchor="end" fill="{colour}"'),
    ]


def _x(ratio: float) -> float:
    low, high = _TICKS[0], _TICKS[-1]
    return _LEFT + (_RIGHT - _LEFT) * math.log(min(max(ratio, low), high) / low, high / low)
