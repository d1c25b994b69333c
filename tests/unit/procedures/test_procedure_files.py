import pytest

from habitus.cli.main import run
from habitus.cli.procedures_text import print_document, read_procedures
from habitus.memory.procedures.templates import templates
from tests.support.talk import written


@pytest.mark.parametrize("as_json", [False, True])
def test_an_export_is_read_back_unchanged(tmp_path, capfd, as_json):
    tricky = ["1e3", "0o7", "no", "null", "", "2026-01-01", "a: b", "é\x1b\x85", 1e21, 1, None]
    exported = [template["procedure"] for template in templates()]
    exported.append(written("odd", {"action": "x", "parameters": {"values": tricky, "<<": 1}}))
    print_document(exported, as_json)
    (tmp_path / "export").write_text(capfd.readouterr().out)
    assert read_procedures(str(tmp_path / "export")) == exported


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("just text", "neither a procedure nor a list"),
        ("[1]", "number 1: a procedure is an object"),
        ("name: a\ntrigger_pattern: a", "procedure.workflow: Field required"),
        (str([written("a", "x")] * 2), "number 2: an earlier one is named 'a' too"),
    ],
)
def test_a_bad_file_is_named_before_any_service_is_needed(tmp_path, capsys, content, fault):
    (tmp_path / "bad.yaml").write_text(content)
    assert run(["procedures", "import", str(tmp_path / "bad.yaml"), "--user", "ada"]) == 2
    assert fault in capsys.readouterr().err


def test_templates_are_listed_with_no_services(capsys):
    assert run(["procedures", "templates"]) == 0
    assert "task_count=3" in capsys.readouterr().out
