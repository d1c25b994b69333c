"""Builds the last commit, installs it in each way, and prints packages, sizes and import times.

Usage: .venv/bin/python -m benchmarks.installs [client] [whole] [both] [imports]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.installs import timing, ways

PARTS = {part.__name__: part for part in (ways.client, ways.whole, ways.both, timing.imports)}


def main(names):
    if not set(names) <= PARTS.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        built = ways.Built(Path(folder))
        for name in names or PARTS:
            for finding in PARTS[name](built):
                print(finding, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
