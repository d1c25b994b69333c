"""Plays a vendor's outage under habitus and under two retry policies, in simulated time.

Usage: .venv/bin/python -m benchmarks.outage [--minutes 59] [--rate 0.5] [--limit 10]
"""

import argparse
import math
from pathlib import Path

from benchmarks.outage.chart import caption, chart
from habitus.cli.memory_text import show, table
from habitus.testing.outage import PEERS, Protected, World, play

MANUAL = Path(__file__).parents[2] / "docs" / "outage.svg"


def main(arguments=None):
    options = vars(_parser().parse_args(arguments))
    target, world = options.pop("chart"), World(**options)
    deciders = {**PEERS, "habitus": Protected(world)}
    outcomes = {name: play(world, decider) for name, decider in deciders.items()}
    rows = [
        (name, f"{one.lost:,}", f"{one.refused:,}", "-" if one.late is None else f"{one.late:,.0f}")
        for name, one in outcomes.items()
    ]
    print(caption(outcomes["habitus"]))
    show(table(("", "runs lost", "calls refused", "seconds late"), rows))
    if target := target or (world == World() and MANUAL):
        target.write_text(chart(outcomes))
        print(f"Wrote {target}")


def _parser():
    parser = argparse.ArgumentParser("python -m benchmarks.outage", description=__doc__)
    for name, kind, meaning in (
        ("minutes", float, "how long the vendor is down"),
        ("rate", float, "runs begun a second"),
        ("limit", float, "calls a second that the vendor takes"),
        ("users", int, "among whom the runs are shared"),
        ("seed", int, "of the moments at which runs begin"),
    ):
        default = getattr(World(), name)
        parser.add_argument(
            f"--{name}", type=_positive(kind), default=default, help=f"{meaning} ({default})"
        )
    parser.add_argument(
        "--chart", type=Path, help="where to draw it (with the default world, docs/outage.svg)"
    )
    return parser


def _positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("must be above 0, and finite")
        return value

    return number


if __name__ == "__main__":
    main()
