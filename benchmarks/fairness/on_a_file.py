"""For how long a scene's wide work keeps an SQLite file locked.

It is one transaction there, but for the release of held steps, which the gate's alarms carry on.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from benchmarks.fairness.scenes import CHECKED, SCENES, SIZES, USUAL_SIZE, Script
from habitus.cli.collector import tune_gc
from habitus.memory.fleet.lines import HELD
from habitus.memory.roles.records import ENTRIES
from tests.support.file_commands import File

_LOOK_MS = 20


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("scene", choices=SCENES)
    parser.add_argument("--size", type=int)
    given = parser.parse_args()
    size = given.size or SIZES.get(given.scene, USUAL_SIZE)
    scene = SCENES[given.scene](Script(), size)
    tune_gc()
    has_clock = given.scene in ("paused", "shared_limit")
    with (
        tempfile.TemporaryDirectory() as folder,
        File(Path(folder, "habitus.db"), clock_enabled=has_clock) as file,
    ):
        file.send(*scene.script.events[:-1])
        ((before,),) = file.sql("SELECT max(position) FROM log")
        began, locks = time.perf_counter(), [_seconds(file.send, scene.script.events[-1])]
        while file.sql("SELECT 1 FROM state WHERE kind = ? LIMIT 1", HELD.kind):
            time.sleep(_LOOK_MS / 1000)
            locks.append(_seconds(file.writer.ring, _LOOK_MS))
        seconds = time.perf_counter() - began
        logged = file.sql("SELECT value FROM log WHERE position > ? ORDER BY position", before)
        ((entries,),) = file.sql("SELECT count(*) FROM state WHERE kind = ?", ENTRIES.kind)
    outputs = (orjson.loads(value) for (value,) in logged)
    scene.check((one for one in outputs if one.get("type") in CHECKED), entries)
    print(f"{given.scene}, {size:,} wide: {seconds:.1f} s, locked for {max(locks):.2f} s at most")


def _seconds(work: Callable[[Any], object], argument: object) -> float:
    began = time.perf_counter()
    work(argument)
    return time.perf_counter() - began


if __name__ == "__main__":
    main()
