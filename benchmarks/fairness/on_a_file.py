"""For how long a scene's wide work, which is one transaction there, keeps an SQLite file locked."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.fairness.scenes import CHECKED, SCENES, SIZES, USUAL_SIZE, Script
from habitus.cli.collector import tune_gc
from habitus.memory.roles.records import ENTRIES
from tests.support.file_commands import File


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("scene", choices=SCENES)
    parser.add_argument("--size", type=int)
    given = parser.parse_args()
    size = given.size or SIZES.get(given.scene, USUAL_SIZE)
    scene = SCENES[given.scene](Script(), size)
    tune_gc()
    with tempfile.TemporaryDirectory() as folder, File(Path(folder, "habitus.db")) as file:
        file.send(*scene.script.events[:-1])
        began, cpu = time.perf_counter(), time.process_time()
        outputs = file.send(scene.script.events[-1])
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        ((entries,),) = file.sql("SELECT count(*) FROM state WHERE kind = ?", ENTRIES.kind)
    scene.check((one for one in outputs if one["type"] in CHECKED), entries)
    print(f"{given.scene}, {size:,} wide: {seconds:.1f} s, with {cpu:.1f} s of CPU time")


if __name__ == "__main__":
    main()
