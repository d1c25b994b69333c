"""A backup's file is whole or it is refused, and nothing else is ever written over."""

import gzip
import random
import resource

import pytest

from habitus.cli.main import run
from habitus.schemas.errors import HabitusError
from habitus.storage.postgres.backup.file import Backup, Stamp, writing
from habitus.storage.postgres.connection import postgres_errors

ROWS = {"one": b"a\t\\\\.\n\\\\.\n", "empty": b"", "long": b"some row\n" * 300_000}


def write(path, rows=ROWS, migrations=(), lineage="l"):
    stamp = Stamp(
        release="0.1.0",
        taken_at="2026-03-02T10:00:00.000Z",
        lineage=lineage,
        topic_prefix="habitus.",
        partitions=4,
        settings={},
        lanes={},
        migrations=list(migrations),
        tables={name: ["column"] for name in rows},
    )
    with writing(path, stamp) as writer:
        for text in rows.values():
            with postgres_errors():  # as within a COPY
                writer.write(text)
            writer.end_table()
    return path


@pytest.fixture
def small(tmp_path):
    return write(tmp_path / "small", {"one": b"1\tada\n2\tbob\n", "two": b"x\n"})


def read(backup):
    return {name: b"".join(chunks) for name, chunks in backup.tables()}


def test_tables_come_back_as_written_and_in_pieces(tmp_path):
    backup = Backup(write(tmp_path / "b"))
    assert read(backup) == ROWS
    assert max(len(chunk) for _, chunks in backup.tables() for chunk in chunks) < 1_100_000


def test_a_file_cut_anywhere_is_refused(small):
    whole = small.read_bytes()
    text = gzip.decompress(whole)
    cut = [whole[:n] for n in range(len(whole))] + [
        gzip.compress(text[:n]) for n in range(len(text))
    ]
    for broken in cut:
        small.write_bytes(broken)
        with pytest.raises(HabitusError, match=str(small)):
            Backup(small)


def test_any_changed_byte_is_refused_or_changes_nothing(small):
    dice, whole, tables = random.Random(1), small.read_bytes(), read(Backup(small))

    def changed(data, place):
        return data[:place] + bytes([data[place] ^ dice.randrange(1, 256)]) + data[place + 1 :]

    text = gzip.decompress(whole)
    for place in range(len(text)):
        small.write_bytes(gzip.compress(changed(text, place)))
        with pytest.raises(HabitusError):
            Backup(small)
    for place in range(len(whole)):  # gzip's own header has bytes that mean nothing
        small.write_bytes(changed(whole, place))
        try:
            assert read(Backup(small)) == tables
        except HabitusError as error:
            assert str(small) in str(error)


def test_a_file_replaced_after_it_was_checked_is_refused(small):
    backup = Backup(small)
    write(small, {"one": b"3\tcy\n", "two": b""})
    with pytest.raises(HabitusError, match="altered"):
        read(backup)


def test_a_newer_format_or_migration_is_refused(small):
    small.write_bytes(gzip.compress(b"habitus backup 2\nanything"))
    with pytest.raises(HabitusError, match=r"newer habitus \(format 2\)"):
        Backup(small)
    with pytest.raises(HabitusError, match=r"newer habitus .*9999_later"):
        Backup(write(small, migrations=["9999_later"]))


def test_a_failed_backup_leaves_the_last_one_and_nothing_else(small):
    before = small.read_bytes()
    with pytest.raises(TypeError):
        write(small, {"one": None})
    assert list(small.parent.iterdir()) == [small] and small.read_bytes() == before


def test_only_a_backup_is_written_over(tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    with pytest.raises(HabitusError, match="is not a backup"):
        write(notes)
    assert notes.read_text() == "mine"
    with pytest.raises(HabitusError, match="cannot write in"):
        write(tmp_path / "absent" / "b")


def test_a_backup_of_another_database_is_not_written_over(small):
    before = small.read_bytes()
    with pytest.raises(HabitusError, match="of another database"):
        write(small, lineage="made after the first was lost")
    assert small.read_bytes() == before


def test_a_backup_that_is_cut_short_within_its_stamp_is_written_over(small):
    small.write_bytes(gzip.compress(b"habitus backup 1\n{"))
    assert read(Backup(write(small))) == ROWS


@pytest.mark.parametrize("size", [100, 1_000_000])
def test_a_full_disk_is_named_and_not_blamed_on_postgres(tmp_path, size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    rows = {"one": random.Random(1).randbytes(size)}
    with pytest.raises(HabitusError, match=r"^cannot write .*/b: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
        try:
            write(tmp_path / "b", rows)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("replay --verify --into a", "choose one"),
        ("replay --since 2026-03-02", "--since needs --into"),
        ("replay --into a --since soon", "--since: not an RFC 3339"),
        ("replay --switch a --snapshot b", "--snapshot goes with"),
        ("replay --verify --accept-loss", "--accept-loss goes with"),
        ("replay --snapshot absent", "absent: No such file"),
        ("restore .", "is not a file"),
        ("repartition 0", "Invalid value for 'partitions'"),
    ],
)
def test_bad_usage_is_one_line(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
