"""The ratios as an SVG chart, on a logarithmic scale."""

import math
from xml.sax.saxutils import escape

from benchmarks.speed.ratios import Result

_WIDTH, _LEFT, _RIGHT, _ROW = 820, 310, 740, 26
_TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_HOLDS, _MISSES, _INK, _GRID = "#1a7f64", "#c2410c", "#1f2328", "#d8dee4"


def chart(results: dict[str, Result]) -> str:
    parts, y = [], 8
    for is_rate, title in ((True, "Rates: right is better"), (False, "Costs: left is better")):
        parts.append(_text(12, (y := y + _ROW) - 2, title, 'font-weight="bold"'))
        for result in results.values():
            if result.row.is_rate == is_rate:
                parts += _row(result, y := y + _ROW)
    bottom = y + _ROW // 2 + 4
    grid = [_line(_x(tick), 20, _x(tick), bottom, _GRID, 2 if tick == 1 else 1) for tick in _TICKS]
    grid += [_text(_x(tick), bottom + 12, f"{tick:g}", 'text-anchor="middle"') for tick in _TICKS]
    legend = "Ours over the peer's. Dot: median. Bar: lowest to highest. Black mark: target."
    height = bottom + 52
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
            f'font-family="sans-serif" font-size="13" fill="{_INK}">',
            "<title>habitus beside its peers</title>",
            f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
            *grid,
            *parts,
            _text(_WIDTH / 2, bottom + 36, legend, 'text-anchor="middle"'),
            "</svg>\n",
        ]
    )


def _row(result: Result, y: int) -> list[str]:
    colour, ratio, target = _HOLDS if result.holds else _MISSES, result.ratio, _x(result.row.target)
    label = f"{ratio.median:.3g}{'' if result.holds else ' misses'}"
    return [
        _text(12, y, result.row.title),
        _line(target, y - 9, target, y + 9, _INK, 2),
        _line(_x(ratio.low), y, _x(ratio.high), y, colour, 4),
        f'<circle cx="{_x(ratio.median):.1f}" cy="{y}" r="5" fill="{colour}"/>',
        _text(_WIDTH - 8, y, label, f'text-anchor="end" fill="{colour}"'),
    ]


def _x(ratio: float) -> float:
    low, high = _TICKS[0], _TICKS[-1]
    return _LEFT + (_RIGHT - _LEFT) * math.log(min(max(ratio, low), high) / low, high / low)


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int) -> str:
    ends = f'x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}"'
    return f'<line {ends} stroke="{colour}" stroke-width="{width}"/>'


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" {more}>{escape(text)}</text>'
