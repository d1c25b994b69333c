"""Install one conda-forge package. A program, so that it can be logged and stopped.

Usage: conda.py PREFIX CACHE SPEC [--alone] [--anchored]
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, cache: Path, spec: str, flags: tuple[str, ...]) -> None:
    # rattler would take a package that a killed run had half unpacked for a whole one.
    shutil.rmtree(cache, ignore_errors=True)
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if "--alone" in flags:
        records = [record for record in records if rattler.MatchSpec(spec).matches(record)]
    print("installing", *(record.file_name for record in records), flush=True)
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=None if "--anchored" in flags else "/nonexistent",
    )
    shutil.rmtree(cache, ignore_errors=True)


def main(prefix: str, cache: str, spec: str, *flags: str) -> int:
    try:
        asyncio.run(install(Path(prefix), Path(cache), spec, flags))
    except Exception as error:  # rattler's exceptions share no base class.
        print("habitus:", *str(error).split(), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads may still call into Python while it shuts down, and crash it.
    os._exit(main(*sys.argv[1:]))
