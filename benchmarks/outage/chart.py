"""The calls that reach the vendor as an SVG chart: a panel for each policy, on one scale."""

import math

from benchmarks.svg import BAD, GOOD, GRID, INK, document, line, text
from habitus.testing.outage import Outcome

_WIDTH, _LEFT, _RIGHT, _TOTALS = 820, 44, 620, 644
_TOP, _PANEL, _GAP = 62, 100, 40
_MOST_BARS = 192
_SHADE = "#f1f3f5"


def caption(outcome: Outcome) -> str:
    world = outcome.world
    return (
        f"{world.users:,} users begin {len(outcome.runs):,} runs, {world.rate:g} a second. "
        f"The vendor is down for {world.minutes:g} minutes, "
        f"and takes {world.limit:g} calls a second."
    )


def chart(outcomes: dict[str, Outcome]) -> str:
    first = next(iter(outcomes.values()))
    end = max([first.world.ends_at, *(at for one in outcomes.values() for at, _ in one.calls[-1:])])
    seconds = 30 * math.ceil(end / 30 / _MOST_BARS)
    count = int(end // seconds) + 1
    bars = {name: _bars(one, seconds, count) for name, one in outcomes.items()}
    peak = _round_up(max(first.world.limit, *(sum(bar) for some in bars.values() for bar in some)))

    def x(time: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * time / (seconds * count)

    parts = [
        text(12, 18, "Calls a second that reach the vendor", 'font-weight="bold"'),
        *_key(330, GOOD, "answered"),
        *_key(430, BAD, "refused"),
        *_key(520, _SHADE, "outage"),
    ]
    for place, (name, outcome) in enumerate(outcomes.items()):
        floor = _TOP + _PANEL + place * (_PANEL + _GAP)
        parts += _axes(outcome, x, floor, peak)
        parts.append(text(_LEFT, floor - _PANEL - 12, name, 'font-weight="bold"'))
        for colour, heights in (
            (BAD, [sum(bar) for bar in bars[name]]),
            (GOOD, [answered for answered, _ in bars[name]]),
        ):
            steps = "".join(
                f"V{floor - _PANEL * height / peak:.1f}H{x(seconds * n):.1f}"
                for n, height in enumerate(heights, 1)
            )
            parts.append(f'<path d="M{_LEFT} {floor}{steps}V{floor}Z" fill="{colour}"/>')
        parts += _totals(outcome, floor - _PANEL)
    every = round(60 * _round_up(end / 60 / 10))
    parts += [
        text(x(time), floor + 14, f"{time / 60:g} min", 'text-anchor="middle"')
        for time in range(0, seconds * count, max(every, 60))
    ]
    parts.append(text(_WIDTH / 2, floor + 42, caption(first), 'text-anchor="middle"'))
    return document("An outage under habitus and its peers", _WIDTH, floor + 58, parts)


def _bars(outcome: Outcome, seconds: int, count: int) -> list[list[float]]:
    """Calls a second in each span: those answered, and those refused."""
    bars = [[0.0, 0.0] for _ in range(count)]
    for time, status in outcome.calls:
        bars[int(time // seconds)][status != 200] += 1 / seconds
    return bars


def _axes(outcome: Outcome, x, floor: int, peak: float) -> list[str]:
    down, up = x(outcome.world.down_at), x(outcome.world.up_at)
    parts = [
        f'<rect x="{down:.1f}" y="{floor - _PANEL}" width="{up - down:.1f}" height="{_PANEL}" '
        f'fill="{_SHADE}"/>'
    ]
    for share in (0, 0.5, 1):
        y = floor - _PANEL * share
        parts += [
            line(_LEFT, y, _RIGHT, y, GRID, 1),
            text(_LEFT - 6, y, f"{peak * share:g}", 'text-anchor="end"'),
        ]
    return parts


def _totals(outcome: Outcome, top: int) -> list[str]:
    totals = [
        (f"{outcome.lost:,} runs lost", BAD if outcome.lost else INK),
        (f"{outcome.refused:,} calls refused", INK),
    ]
    if outcome.late is not None:
        totals.append((f"backlog {outcome.late:,.0f} s late", INK))
    return [
        text(_TOTALS, top + 26 + 24 * n, words, f'font-size="15" fill="{colour}"')
        for n, (words, colour) in enumerate(totals)
    ]


def _key(x: int, colour: str, name: str) -> list[str]:
    mark = f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}" stroke="{GRID}"/>'
    return [mark, text(x + 18, 18, name)]


def _round_up(value: float) -> float:
    power = 10 ** math.floor(math.log10(value))
    return next(power * step for step in (1, 2, 3, 4, 6, 10) if power * step >= value)
