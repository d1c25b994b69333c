"""How soon answers resumed. A fault that had company is not judged."""

from collections import defaultdict

from tests.faults.faults import KINDS

RESUMED_SECONDS = 30


def too_slow(timings):
    return [
        f"round {one['round']}: after {one['fault']}, answers resumed only in {one['resumed']} s "
        f"({one['slowest']}){one.get('uncured', '')}"
        for one in timings
        if one["alone"] and (one["resumed"] > RESUMED_SECONDS or "uncured" in one)
    ]


def table(timings):
    """As the manual has it."""
    by_kind = defaultdict(list)
    for one in timings:
        by_kind[one["fault"]].append(one)
    lines = ["| fault | times | alone | worst seconds | |", "|---|---|---|---|---|"]
    for name in (kind.__name__ for kind in KINDS if kind.__name__ in by_kind):
        some = by_kind[name]
        alone = [one["resumed"] for one in some if one["alone"]]
        notes = [
            text.format(", ".join(str(one[fact]) for one in some))
            for fact, text in (("back", "away for {} s"), ("batches_lost", "{} batches lost"))
            if fact in some[0]
        ]
        cells = f"`{name}`", len(some), len(alone), max(alone, default=""), "; ".join(notes)
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)
