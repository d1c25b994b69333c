"""A file that is named by mistake."""

from habitus.cli.main import run
from habitus.local.apps import Apps


def test_nobody_is_erased_from_a_file_that_is_not_there(tmp_path, capsys):
    missing = tmp_path / "typo.db"
    assert run(["erase", "ada", "--yes", "--database", str(missing)]) == 2
    assert "does not exist" in capsys.readouterr().err and not missing.exists()


def test_the_local_stack_does_not_run_on_the_file_that_the_shell_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HABITUS_DATABASE", "habitus.db")
    assert Apps(tmp_path, None, {})._environment["HABITUS_DATABASE"] == ""
