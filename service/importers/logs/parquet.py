"""Reads Parquet, as one file or as a folder of parts, and yields the rows that CSV would."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import orjson

from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import from_environment
from habitus.service.importers.files import FileSettings
from habitus.service.importers.logs.columns import Columns
from habitus.service.importers.logs.folders import files_in
from habitus.service.importers.logs.model import Log, Options, normalise
from habitus.service.importers.logs.rows import Row
from habitus.service.importers.logs.table import header_of, rows_of

PARQUET = b"PAR1", b"PARE"  # the second is encrypted

_DECODER = Path(__file__).with_name("parquet_cells.py")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TRUST = "set HABITUS_MAX_UNPACKED_BYTES if you trust it"


def parts_in(path: str, log: Log) -> list[Path]:
    """None, unless it is a folder with some."""
    folder, files = Path(path), files_in(path)
    parts = list(filter(_is_part, files))
    if parts and ((folder / "_delta_log").is_dir() or any(folder.glob("metadata/*.metadata.json"))):
        raise HabitusError(
            f"{path} is a Delta or Iceberg table, whose folder also has the rows that were "
            "deleted or replaced: export it as plain Parquet"
        )
    if parts and (others := sorted(set(files).difference(parts))):
        log.notes[f"files that are not Parquet, such as {normalise(str(others[0]))}"] += len(others)
    return parts


def _is_part(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return file.suffix == ".parquet" or stream.read(4) in PARQUET
    except OSError as error:
        raise HabitusError(f"cannot read {file}: {error.strerror}") from None


def read_parts(
    parts: list[Path], log: Log, columns: Columns, options: Options, name: str
) -> Iterator[Row]:
    """One table. A folder named `day=2025-01-01` gives its parts that column."""
    partitions = [_partition(part.parent.relative_to(name)) for part in parts]
    packed = sum(part.stat().st_size for part in parts)
    with closing(_decoded(parts, list(map(str, parts)), packed)) as lines:
        yield from _rows(lines, partitions, log, columns, options, name)


def read_parquet(
    stream: io.BufferedReader, log: Log, columns: Columns, options: Options, name: str
) -> Iterator[Row]:
    """Parquet is read from its end, so what may be a pipe or gzip is copied to a file first."""
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "log.parquet")).open("wb") as file:
            shutil.copyfileobj(stream, file)
        packed = (Path(name) if Path(name).is_file() else copy).stat().st_size
        with closing(_decoded([copy], [name], packed)) as lines:
            yield from _rows(lines, [{}], log, columns, options, name)


def _partition(folder: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in folder.parts if "=" in name)
    return {unquote(key): "" if value == _NO_PARTITION else unquote(value) for key, value in pairs}


def _rows(
    lines: Iterator[tuple[str, Any]],
    partitions: list[dict[str, str]],
    log: Log,
    columns: Columns,
    options: Options,
    name: str,
) -> Iterator[Row]:
    nested = next(value for key, value in lines if key == "left_out")
    names: list[str] = next(lines)[1]
    for need, given in vars(options).items():
        if wanted := set(given if isinstance(given, tuple) else [given]).intersection(nested):
            raise HabitusError(
                f"{name}: the column {min(wanted)!r} for --{need.removesuffix('s')} holds lists "
                "or records: give the field that you mean a column of its own"
            )
    log.left_out |= dict.fromkeys(map(normalise, nested), "lists or records")
    keys = list(dict.fromkeys(key for one in partitions for key in one if key not in names))
    header = header_of([*_as_in_csv(names), *keys], options, name)

    def records() -> Iterator[list[str]]:
        shared: list[str] = []
        for kind, value in lines:
            if kind == "part":
                shared = [partitions[value].get(key, "") for key in keys]
            else:
                yield from (cells + shared for cells in value)

    filled = ((row, cells) for row, cells in enumerate(records(), 1) if any(cells))
    yield from rows_of(filled, header, log, columns, name)


def _as_in_csv(names: list[str]) -> list[str]:
    """pandas' index has no name there. Early versions of pm4py wrote AAA for a colon."""
    if "conceptAAAname" in names:
        names = [name.replace("AAA", ":") for name in names]
    return ["" if _PANDAS_INDEX.fullmatch(name) else name for name in names]


def _decoded(parts: list[Path], names: list[str], packed: int) -> Generator[tuple[str, Any]]:
    """The lines that `parquet_cells` prints, or an error that names the part."""
    limit, name = from_environment(FileSettings).limit(packed), names[0]
    for part, its_name in zip(parts, names, strict=True):
        _check_ends(part, its_name)
    command, pipe = [sys.executable, "-P", str(_DECODER)], subprocess.PIPE
    settings = os.environ | {"RUST_BACKTRACE": "0"}
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=settings) as decoder,
    ):
        assert decoder.stdin and decoder.stdout
        try:
            with decoder.stdin as asking:
                asking.write(orjson.dumps({"parts": list(map(str, parts)), "limit": limit}))
            for line in decoder.stdout:
                if not line.endswith(b"\n"):
                    break
                ((key, value),) = orjson.loads(line).items()
                name = names[value] if key == "part" else name
                if key == "too_large":
                    raise _too_large(name, limit)
                if key == "fault":
                    raise _damaged(name, value, limit)
                yield key, value
            if decoder.wait():
                errors.seek(0)
                raise _damaged(name, errors.read(2000).decode(errors="replace"), limit)
        finally:
            decoder.kill()


def _check_ends(part: Path, name: str) -> None:
    with part.open("rb") as file:
        file.seek(max(4, part.stat().st_size - 4))
        end = file.read()
    if end == PARQUET[1]:
        raise HabitusError(f"{name} is encrypted Parquet: export it without encryption")
    if end != PARQUET[0]:
        raise HabitusError(f"{name}: the Parquet data is cut short")


def _too_large(name: str, limit: int) -> HabitusError:
    return HabitusError(f"{name} unpacks to more than the limit of {limit:,} bytes: {_TRUST}")


def _damaged(name: str, said: str, limit: int) -> HabitusError:
    if not said or re.search("memory allocation|MemoryError", said):
        return HabitusError(
            f"{name} is damaged, or unpacks to more than the limit of {limit:,} bytes: {_TRUST}"
        )
    if missing := re.search("(ModuleNotFound|Import)Error: .*", said):
        return HabitusError(f"{name} is Parquet, which needs the package arro3-io: {missing[0]}")
    cause = re.sub(r"(?s).*?(panicked at \S+|`Err` value:)", "", said).strip().partition("\n")[0]
    return HabitusError(f"{name}: the Parquet data is damaged: {normalise(cause)[:150]}")
