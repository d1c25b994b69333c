import pytest

from habitus.cli.main import run


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("keys create", "--scope"),
        ("keys create --scope root", "--scope"),
        ("keys create --scope user", "--user"),
        ("keys create --scope admin --user ada", "--user"),
        ("keys create --scope engine --actor bot", "--actor"),
        ("keys create --scope user --user ada --actor=", "--actor"),
        *(
            (f"keys create --scope admin --expires={text}", "--expires")
            for text in ("", "90", "0d", "soon", "2001-01-01", "999999w")
        ),
        ("keys revoke hab_mistyped", "ID"),
        ("limits set", "--rate"),
        *((f"limits set --rate={rate}", "--rate") for rate in ("-1", "nan", "inf", "1e-9")),
        ("limits set --request-bytes 5", "--request-bytes"),
        ("audit --since lately", "since"),
    ],
)
def test_bad_usage_is_one_line_that_names_the_cause(command, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("HABITUS_HOME", str(tmp_path))
    assert run(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and "mistyped" not in line
