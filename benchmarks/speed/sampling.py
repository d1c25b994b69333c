"""Where a worker's CPU time goes, by py-spy's samples."""

import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.check import BenchmarkError

_LINES = 45


@contextmanager
def sampling(pid: int, path: Path) -> Iterator[None]:
    """The file holds collapsed stacks, which flame graph tools read."""
    path.unlink(missing_ok=True)
    options = ["--pid", str(pid), "--format", "raw", "--function", "--gil", "--nonblocking"]
    command = [Path(sys.executable).with_name("py-spy"), "record", *options, "--rate", "250"]
    spy = subprocess.Popen([*command, "-o", path], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        yield
    finally:
        spy.send_signal(signal.SIGINT)
        said = spy.communicate()[0].decode()
    if not path.exists():
        raise BenchmarkError(f"py-spy took no samples: {said}")


def summary(path: Path) -> str:
    within: Counter[str] = Counter()
    itself: Counter[str] = Counter()
    for line in path.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        itself[frames[-1]] += int(count)
        within.update(dict.fromkeys(frames, int(count)))
    total, lines = itself.total(), []
    for title, counts in (("with what it calls", within), ("by itself", itself)):
        lines.append(f"Share of {total} samples in a function, {title}:")
        lines += [f"{count / total:7.1%}  {name}" for name, count in counts.most_common(_LINES)]
    return "\n".join(lines)
