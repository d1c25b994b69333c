import gzip
import tracemalloc

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.files import as_text, open_utf8

TEXT = "name;note\nZoë;café “crème” €5\n"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "file").write_bytes(data)
        with open_utf8(str(tmp_path / "file")) as stream:
            return as_text(stream.read(), "file")

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_is_read_with_or_without_a_bom(read, encoding, mark, pack):
    assert read(pack((mark + TEXT).encode(encoding))) == TEXT


def test_what_is_not_utf8_is_windows_1252(read):
    assert read(TEXT.encode("cp1252")) == TEXT


@pytest.mark.parametrize("rows_before", [0, 50_000])
@pytest.mark.parametrize("name", ["Zoë", "José", "Søren", "Åsa", "Škoda", "€5"])
def test_one_accent_is_enough_however_late_it_comes(read, capsys, name, rows_before):
    text = "al;desk\n" * rows_before + f"{name}\nal\n"
    assert read(text.encode()) == text
    assert capsys.readouterr().err == ""
    assert read(text.encode("cp1252")) == text
    assert "is read as cp1252" in capsys.readouterr().err


@pytest.mark.parametrize("noise", [b"\xff\xfe noise", b"cut off at Zo\xc3", b"\0" * 512])
def test_bad_bytes_in_one_line_leave_the_others_alone(tmp_path, noise):
    data = TEXT.encode() + noise + b"\n" + TEXT.encode()
    (tmp_path / "file").write_bytes(data)
    with open_utf8(str(tmp_path / "file")) as stream:
        assert stream.read() == data


def test_a_line_in_another_encoding_is_refused_with_its_number(read):
    with pytest.raises(HabitusError, match="file, line 4: not UTF-8"):
        read(TEXT.encode() + TEXT.encode("cp1252"))


@pytest.mark.parametrize(
    ("encoding", "name"), [("Shift_JIS", "請求書"), ("ISO-8859-2", "Łódź ś"), ("ISO-8859-15", "€")]
)
def test_xml_may_declare_any_code_page(read, encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>\n<log name="{name}"/>'
    assert read(xml.encode(encoding)) == xml


def test_an_xml_declaration_names_the_encoding(read):
    xml = '<?xml version="1.0" encoding="windows-1251"?>\n<log name="Журнал"/>'
    assert read(xml.encode("cp1251")) == xml


def test_carriage_returns_alone_end_lines(read):
    assert read(TEXT.replace("\n", "\r").encode()) == TEXT


@pytest.mark.parametrize("shift", range(4))
def test_no_character_is_cut_in_a_very_long_line(read, shift):
    line = "x" * shift + "é€😀" * 40_000
    assert read(line.encode()) == line


def test_a_bomb_is_refused_before_any_of_it_is_handed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("HABITUS_MAX_UNPACKED_BYTES", "20000000")
    (tmp_path / "bomb").write_bytes(gzip.compress(b"a" * 1_000_000) * 100)
    tracemalloc.start()
    try:
        with (
            pytest.raises(HabitusError, match=r"20,000,000 bytes.*HABITUS_MAX_UNPACKED_BYTES"),
            open_utf8(str(tmp_path / "bomb")),
        ):
            pytest.fail("the file was opened")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(TEXT.encode(), mtime=0)[:-10], "cut short"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-8] + b"12345678", "damaged"),
        (b"PK\x03\x04....", "Excel"),
    ],
)
def test_an_unreadable_file_is_named_with_its_cause(read, data, cause):
    with pytest.raises(HabitusError, match=f"file.*{cause}"):
        read(data)


@pytest.mark.parametrize(("name", "cause"), [("", "is a directory"), ("gone", "No such file")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(HabitusError, match=cause), open_utf8(str(tmp_path / name)):
        pass


def test_a_bomb_under_the_size_limit_is_known_by_how_well_it_packs(read):
    with pytest.raises(HabitusError, match="HABITUS_MAX_UNPACKED_BYTES"):
        read(gzip.compress(b"\n" * 1_000_000) * 100)
