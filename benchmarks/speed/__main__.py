"""habitus beside its peers. Run it from the checkout; docs/speed.md gives the method."""

import argparse
import gc
import signal
import sys
from pathlib import Path

from benchmarks.speed import report
from benchmarks.speed.arena import HEALTHY, Arena, Options
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.ratios import NAMES
from benchmarks.speed.rows import Run
from benchmarks.speed.sampling import sampling, summary


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=("habitus", *NAMES), help="rows; habitus is our drain alone")
    add("--repeats", type=_positive, default=5, help="of each measurement (5)")
    add("--events", type=_positive, default=60_000, help="in one drain (60,000)")
    add("--seconds", type=_positive, default=10, help="of one latency measurement (10)")
    add(
        "--profile",
        nargs="?",
        const="habitus",
        choices=("habitus", *HEALTHY),
        help="sample one drain of a worker of ours, in place of rows",
    )
    add("--out", type=Path, default=Path("build"), help="for bench.json and bench/ (build)")
    add("--quix-python", type=Path, default=Path("build/quix/bin/python"), help="has quixstreams")
    return parser.parse_args()


def main() -> int:
    given = arguments()
    folder = given.out / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    options = Options(given.repeats, given.events, given.seconds, folder, given.quix_python)
    gc.set_threshold(700, 10, 10**9)  # a full collection of the load would pause the timing threads
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that its services end with it
    with Arena(options) as arena:
        if given.profile:
            return _profile(arena, given.profile)
        (given.out / "bench.json").unlink(missing_ok=True)
        run = Run(arena)
        run.measure(given.only or NAMES)
        print(report.write(run, given.out / "bench.json"))
    for label, cause in run.failures.items():
        print(f"{label} failed: {cause}", file=sys.stderr)
    return 1 if run.failures else 0


def _profile(arena: Arena, name: str) -> int:
    path = arena.options.folder / "stacks.txt"
    try:
        worker = arena.contestant(name)
        traffic = arena.traffic(arena.options.events, healthy=name in HEALTHY)
        with sampling(worker.process.pid, path):
            figures = arena.drain(worker, traffic)
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    print(summary(path))
    print(f"{figures['worker_cpu_us']:.0f} µs of CPU an event. The stacks are in {path}.")
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("not a whole number above zero")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
