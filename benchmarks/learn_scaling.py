"""How the time and memory of `habitus learn` grow with the log.

    python benchmarks/learn_scaling.py LOG.xes.gz [--times 10]

The larger log repeats every trace with new names for its case and its actors, so that the number
of personal entries grows too. The two runs take turns, so that a machine whose speed drifts slows
both alike.
"""

import argparse
import gzip
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from habitus.service.importers.files import open_utf8

_TURN = 0.2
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


class Run:
    """One `habitus learn`, which works only when it is given a turn."""

    def __init__(self, log: Path, output: Path) -> None:
        command = [sys.executable, "-m", "habitus.cli", "learn", str(log), "--json"]
        with output.open("wb") as file:
            self._child = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL)
        self._child.send_signal(signal.SIGSTOP)
        self._output = output
        self.seconds = 0.0

    def work(self, seconds: float) -> bool:
        """Returns whether it has more to do."""
        if self._child.returncode is not None:
            return False
        os.kill(self._child.pid, signal.SIGCONT)
        time.sleep(seconds)
        os.kill(self._child.pid, signal.SIGSTOP)
        ended, status, usage = os.wait4(self._child.pid, os.WNOHANG)
        if ended:
            self._child.returncode = os.waitstatus_to_exitcode(status)
            self.seconds = usage.ru_utime + usage.ru_stime
            self._report(usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10))
        return not ended

    def kill(self) -> None:
        self._child.kill()

    def _report(self, peak: int) -> None:
        if self._child.returncode:
            sys.exit(f"habitus learn ended with status {self._child.returncode}")
        found = json.loads(self._output.read_bytes())
        print(
            f"{found['cases']:,} cases, {found['events']:,} events, {found['harvested']:,} entries:"
            f" {self.seconds:.1f} s of CPU, {peak:,} MiB at most",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="How `habitus learn` grows with an XES log.")
    parser.add_argument("log")
    parser.add_argument("--times", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        # In its own process: a child's peak memory would start from this one's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(multiply, arguments.log, arguments.times, folder / "large.gz").result()
        small = Run(Path(arguments.log), folder / "small.json")
        cleanup.callback(small.kill)
        large = Run(folder / "large.gz", folder / "large.json")
        cleanup.callback(large.kill)
        while small.work(_TURN) | large.work(_TURN * arguments.times):
            pass
    print(f"{arguments.times} times the log took {large.seconds / small.seconds:.1f} times as long")


if __name__ == "__main__":
    main()
