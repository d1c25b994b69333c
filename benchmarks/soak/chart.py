"""The samples as small charts in one SVG, each from zero to its own peak."""

from benchmarks.soak.growth import MB

_SHOWN = {
    "rss worker": "Worker, MiB",
    "rss api": "Server, MiB",
    "bytes redis": "Redis, MiB",
    "rows state": "state, rows",
    "rows seen": "seen, rows",
    "rows merges": "merges, rows",
    "bytes state": "state, MiB",
    "bytes seen": "seen, MiB",
    "bytes merges": "merges, MiB",
}
_WIDTH, _HEIGHT, _GAP = 220, 70, 36


def draw(samples, caption):
    panels = [_panel(place, name, samples) for place, name in enumerate(_SHOWN)]
    width, height = 3 * (_WIDTH + _GAP) + _GAP, 3 * (_HEIGHT + _GAP) + _GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
        f'font-family="sans-serif" font-size="12"><title>{caption}</title>\n'
        f'<rect width="{width}" height="{height}" fill="white"/>\n{"".join(panels)}'
        f'<text x="{_GAP}" y="{height - 12}" fill="#555">{caption}</text></svg>\n'
    )


def _panel(place, name, samples):
    series = [sample.get(name, 0) for sample in samples]
    peak = max(series) or 1
    points = " ".join(
        f"{_WIDTH * n / (len(series) - 1):.0f},{_HEIGHT * (1 - value / peak):.1f}"
        for n, value in enumerate(series)
    )
    top = f"{peak:,}" if name.startswith("rows") else f"{peak / MB:.1f}"
    x, y = _GAP + place % 3 * (_WIDTH + _GAP), _GAP + place // 3 * (_HEIGHT + _GAP)
    return (
        f'<g transform="translate({x} {y})"><text y="-8">{_SHOWN[name]} (peak {top})</text>'
        f'<path d="M0 0V{_HEIGHT}H{_WIDTH}" fill="none" stroke="#aaa"/>'
        f'<polyline points="{points}" fill="none" stroke="#2563eb" stroke-width="1.5"/></g>\n'
    )
