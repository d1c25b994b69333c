"""Whether a series has levelled off: its last third against its middle third."""

from math import sqrt
from statistics import fmean, pstdev

MB = 1024 * 1024
# The rise that is allowed at a level, beside the middle third's own deviation, which vacuums and
# sweeps make large. A series that rises evenly from zero gains 67%, and deviates by 19%.
_ALLOWED = {
    "rss": lambda level: 0.03 * level,
    "rows": lambda level: 0.05 * level + 2 * sqrt(level) + 2,
    "bytes": lambda level: 0.10 * level + MB / 16,
}


def judge(samples):
    """Samples are evenly spaced, and map names such as "rows state" to numbers."""
    third, verdicts = len(samples) // 3, {}
    for name in sorted({name for sample in samples for name in sample}):
        if allowed := _ALLOWED.get(name.split()[0]):
            series = [sample.get(name, 0) for sample in samples]
            before = series[-2 * third : -third]
            middle, last = fmean(before), fmean(series[-third:])
            verdicts[name] = {
                "middle_third": round(middle),
                "last_third": round(last),
                "grows": last - middle > allowed(middle) + pstdev(before),
            }
    return verdicts
