"""How the time and memory of `habitus learn` grow with the log.

    python benchmarks/learn_scaling.py LOG.xes.gz [--times 10]

The larger log repeats every trace with new names for its case and its actors, so that the number
of personal entries grows too.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from habitus.cli.files.text import open_utf8

_CASE_OR_ACTOR = re.compile(
    rb'(<trace>(?:(?!<event).)*?key="concept:name" value="|key="org:resource" value=")', re.DOTALL
)


def multiply(log: str, times: int, destination: Path) -> None:
    with open_utf8(log) as stream:
        text = stream.read()
    start, end = text.index(b"<trace>"), text.rindex(b"</log>")
    with gzip.open(destination, "wb", compresslevel=3) as copy:
        copy.write(text[:start])
        for number in range(times):
            copy.write(_CASE_OR_ACTOR.sub(rb"\g<1>%d/" % number, text[start:end]))
        copy.write(text[end:])


def measure(log: Path) -> float:
    """Prints one run's figures, and returns its CPU seconds."""
    command = [sys.executable, "-m", "habitus.cli", "learn", str(log), "--json"]
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            sys.exit(child.returncode)
        output.seek(0)
        report = json.load(output)
    seconds = usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    print(
        f"{report['cases']:,} cases, {report['events']:,} events, {report['harvested']:,} entries: "
        f"{seconds:.1f} s of CPU, {peak:,.0f} MiB at most",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description="How `habitus learn` grows with an XES log.")
    parser.add_argument("log")
    parser.add_argument("--times", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small = measure(Path(arguments.log))
        larger = Path(folder) / "larger.xes.gz"
        multiply(arguments.log, arguments.times, larger)
        large = measure(larger)
    print(f"{arguments.times} times the log took {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
