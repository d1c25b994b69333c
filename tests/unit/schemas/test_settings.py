import json
import subprocess
import sys

import pytest

from habitus.cli.main import run
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import command_id, fingerprint
from habitus.schemas.partitions import partition_of
from habitus.schemas.settings import ADDRESS_FILE, load_settings


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HABITUS_HOME", str(tmp_path))
    for name in ("KAFKA", "POSTGRES_URL", "REDIS_URL", "API_URL"):
        monkeypatch.delenv(f"HABITUS_{name}", raising=False)
    return tmp_path


def test_a_bad_setting_is_named_without_its_value(monkeypatch):
    monkeypatch.setenv("HABITUS_POSTGRES_URL", "mysql://root:hunter2@db")
    with pytest.raises(HabitusError, match=r"^HABITUS_POSTGRES_URL: ") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


def test_the_local_stack_is_never_mixed_with_named_services(home, monkeypatch):
    (home / ADDRESS_FILE).write_text(json.dumps({"kafka": "k:1", "redis_url": "redis://r"}))
    assert load_settings().address("redis_url") == "redis://r"
    monkeypatch.setenv("HABITUS_KAFKA", "elsewhere:2")
    with pytest.raises(HabitusError, match="HABITUS_REDIS_URL"):
        load_settings().address("redis_url")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["simulate", "no-such-file"], "no-such-file"),
        (["simulate"], "Missing argument"),
        (["simulat"], "No such command"),
        (["worker"], "habitus up"),
        (["tail", "rule-comands"], "rule-commands"),
    ],
)
def test_bad_usage_exits_2_with_one_line(arguments, cause, capsys):
    assert run(arguments) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and cause in err


def test_a_failure_while_input_is_still_open_is_one_line_too():
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "habitus.cli", "publish", "-"], **pipes
    ) as p:
        p.stdin.write(b"{}\n")
        p.stdin.flush()
        assert (p.wait(60), p.stderr.read().count(b"\n")) == (2, 1)


def test_a_wider_bind_must_be_asked_for(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("habitus.cli.commands.processes.log_to_stderr", lambda level: None)
    monkeypatch.setenv("HABITUS_KAFKA", "unused:1")
    monkeypatch.setenv("HABITUS_POSTGRES_URL", f"postgres:///none?host={tmp_path}")
    monkeypatch.setenv("HABITUS_REDIS_URL", "redis://unused")
    monkeypatch.setenv("HABITUS_HOST", "0.0.0.0")
    assert run(["serve"]) == 2
    assert "HABITUS_ALLOW_OPEN_BIND" in capsys.readouterr().err


def test_strict_simulation_fails_on_a_dead_letter(home, capfd):
    (file := home / "events.jsonl").write_text("\nnonsense\n")
    assert (run(["simulate", str(file)]), run(["simulate", str(file), "--strict"])) == (0, 1)
    assert json.loads(capfd.readouterr().out.splitlines()[0])["source"] == {"line": 2}


def test_what_is_stored_or_published_is_derived_as_it_always_was():
    assert command_id("default", "ada", "e1") == "c5373ca9760f994551b9263f3d0ce9d4"
    assert fingerprint("default", "ada", "e1").hex() == "b78585343f6c5230ffc7403815b0da4321160527"
    assert [partition_of(user, 12) for user in ("ada", "bo", "zoë")] == [5, 4, 0]
