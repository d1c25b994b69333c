"""Parquet gives what the same table gives as CSV. pyarrow writes the files, and reads none."""

import csv
import gzip
import io
import random
import sys
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.reading import read_log

CASES = [number // 2 for number in range(40)]
TIMES = [datetime(2025, 3, 30, tzinfo=UTC) + timedelta(minutes=7.001 * n) for n in range(40)]
PLAIN = {
    "case": [2**60 + case for case in CASES],
    "activity": ["Prüfen", "pay, now"] * 20,
    "time": TIMES,
    "resource": [None, *(case % 3 for case in CASES[1:])],
    "amount": [Decimal(case * case) / 8 if case % 7 else None for case in CASES],
    "urgent": [case % 2 == 0 for case in CASES],
    "region": [("north", "south", None)[case % 3] for case in CASES],
    "due": [date(2025, 4, 1 + case) for case in CASES],
}


def as_csv(columns):
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def as_parquet(columns, **options):
    data = io.BytesIO()
    pq.write_table(pa.table(columns), data, **options)
    return data.getvalue()


@pytest.mark.parametrize(
    ("changed", "options"),
    [
        ({"time": pa.array(TIMES, pa.timestamp("ns", "Europe/Paris"))}, {"compression": "zstd"}),
        ({"time": pa.array(TIMES, pa.timestamp("ms"))}, {"row_group_size": 7}),
        ({}, {"flavor": "spark", "store_schema": False, "compression": "gzip"}),
        (
            {
                "activity": pa.array(PLAIN["activity"]).dictionary_encode(),
                "region": pa.array(PLAIN["region"], pa.binary()),
                "resource": pa.array(PLAIN["resource"], pa.float64()),
                "amount": [float("nan" if one is None else one) for one in PLAIN["amount"]],
            },
            {},
        ),
    ],
)
def test_typed_columns_give_what_their_text_gives(read, changed, options):
    log = read(as_parquet(PLAIN | changed, **options))
    assert log == read(as_csv(PLAIN))
    assert (len(log.steps), list(log.attributes)) == (39, ["amount", "region", "urgent"])
    assert log.attributes["amount"][str(2**60 + 3)] == 1.125


def test_what_pandas_and_pm4py_write(read):
    keys = {"case": "case:concept:name", "activity": "concept:name", "time": "time:timestamp"}
    table = {keys.get(name, name): cells for name, cells in PLAIN.items()}
    old = {name.replace(":", "AAA"): cells for name, cells in table.items()}
    index = [case % 2 for case in CASES]
    assert read(as_parquet(old | {"__index_level_0__": index})) == read(as_csv({"": index} | table))


def test_a_pipe_may_be_gzipped_and_ids_binary(read, monkeypatch):
    ids = [uuid.UUID(int=case) for case in CASES]
    data = gzip.compress(as_parquet(PLAIN | {"case": pa.array([i.bytes for i in ids], pa.uuid())}))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
    assert read_log(["-"], Options()) == read(as_csv(PLAIN | {"case": ids}))


def test_a_folder_is_one_table_with_its_partitions_as_columns(read, tmp_path):
    folder = tmp_path / "table"
    pq.write_to_dataset(pa.table(PLAIN), folder, partition_cols=["region"])
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.parquet.crc").write_bytes(b"crc")
    log, whole = read_log([str(folder)], Options()), read(as_csv(PLAIN))
    assert sorted(log.steps, key=lambda step: step.time) == whole.steps
    assert (log.attributes, log.notes) == (whole.attributes, whole.notes)
    (folder / "part-9.parquet").write_bytes(as_parquet(PLAIN)[:-9])
    with pytest.raises(HabitusError, match=r"part-9\.parquet: the Parquet data is cut short"):
        read_log([str(folder)], Options())
    (folder / "_delta_log").mkdir()
    with pytest.raises(HabitusError, match="rows that were deleted"):
        read_log([str(folder)], Options())


def test_nested_columns_are_left_out_with_the_reason(read):
    data = as_parquet(PLAIN | {"tags": [["a"]] * 40, "who": [{"id": 1}] * 40})
    assert read(data).left_out.items() >= {
        ("tags", "lists or records"),
        ("who", "lists or records"),
    }
    with pytest.raises(HabitusError, match="'who' for --actor holds lists or records"):
        read(data, actor="who")


@pytest.mark.parametrize(("rows", "length"), [(200_000, 1000), (1024, 5_000_000)])
def test_a_bomb_is_refused_before_any_row_is_read(tmp_path, rows, length):
    cells = pa.DictionaryArray.from_arrays(pa.repeat(0, rows), ["x" * length])
    columns = dict.fromkeys(("case", "activity", "time"), cells)
    (tmp_path / "log").write_bytes(as_parquet(columns, compression="zstd", store_schema=False))
    seen = []
    with pytest.raises(HabitusError, match=r"more than the limit of 67,108,864 .*UNPACKED_BYTES"):
        read_log([str(tmp_path / "log")], Options(), lambda rows: map(seen.append, rows))
    assert not seen


def test_damage_is_an_error_of_one_line(read, capfd):
    chance, sound = random.Random(1), as_parquet(PLAIN)
    for _ in range(6):
        place = chance.randrange(len(sound) - 1500, len(sound) - 100)
        with pytest.raises(HabitusError, match=r"^[^\n]*log[^\n]* damaged[^\n]*$"):
            read(sound[:place] + chance.randbytes(90) + sound[place + 90 :])
    assert capfd.readouterr() == ("", "")
