import json

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.documents import read_document


@pytest.fixture
def read(tmp_path):
    def read(text, name="rules.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_document(str(tmp_path / name))

    return read


@pytest.mark.parametrize("text", ["no", "on", "09:00", "0429", "2025-01-31", "1_000", ".nan"])
def test_what_only_looks_like_another_type_stays_text(read, text):
    assert read(f"{text}: {text}") == {text: text}


def test_numbers_booleans_and_null_are_typed_as_in_json(read):
    assert read("[429, -0.5, True, false, ~, '429', !!str 7]") == [
        429,
        -0.5,
        True,
        False,
        None,
        "429",
        "7",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read("name: café\r\nnote: |\r\n  a\r\n  b\r\n", encoding=encoding) == {
        "name": "café",
        "note": "a\nb\n",
    }


def test_json_may_be_indented_with_tabs(read):
    document = {"rules": [{"name": "😀", "id": 2**70}]}
    assert read(json.dumps(document, indent="\t"), "rules.json") == document


def test_anchors_and_merges_work(read):
    assert read("- &base {a: 1, b: 2}\n- {b: 3, <<: *base}")[1] == {"a": 1, "b": 3}


BOMB = "l0: &l0 [x, x]\n" + "".join(f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        ("a.json", '{"a": 1,\n\t"a": 2}', "line 2: the key 'a' appears twice"),
        ("a.json", '{"a": 1,\n"b" 2}', "line 2: Expecting ':'"),
        ("a.yaml", "a: 1\n b: 2", "line 2: mapping values"),
        ("a.yaml", "a:\n\tb: 2", "line 2: .*not tabs"),
        ("a.yaml", "a:\u00a01\nb: 2", "line 2: .*no-break space"),
        ("a.yaml", "a: 1\nb: \x01", "line 2: .*characters"),
        ("a.yaml", "a: !!python/name:os.getcwd", "line 1: the tag .* is not supported"),
        ("a.yaml", "a: &a [*a]", "names no earlier anchor"),
        ("a.yaml", "a: 1\n---\nb: 2", "line 3: a second document"),
        ("a.yaml", "# nothing\n", "is empty"),
        pytest.param("a.yaml", BOMB, "aliases repeat more than", id="bomb"),
        pytest.param("a.json", "[" * 5000, "line 1: .*nest", id="deep"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(read, name, text, message):
    with pytest.raises(HabitusError, match=message):
        read(text, name)


@pytest.mark.parametrize("body", ["- id: a", '[{"id": "a"}]', "---\n- id: a"])
def test_a_title_above_a_list_is_passed_over_with_a_note(read, capsys, body):
    assert read(f"Our rules\r\nSaved at 09:30\r\n\r\n{body}") == [{"id": "a"}]
    assert "Our rules" in capsys.readouterr().err


def test_a_title_still_counts_in_line_numbers(read):
    with pytest.raises(HabitusError, match="line 5: the key 'id' appears twice"):
        read("Our rules\n\nrules:\n- id: a\n  id: b")


def test_a_key_that_lost_its_colon_is_not_a_title(read):
    with pytest.raises(HabitusError, match="line 2"):
        read("agent_id billing\nrule_type: auto_retry")
