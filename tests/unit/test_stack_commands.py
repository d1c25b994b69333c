import json
import socket

import pytest

from habitus.cli.main import run
from habitus.local.ports import LOOPBACK, Ports


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HABITUS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_down_and_status_with_nothing_up_succeed_and_write_nothing(home, capsys):
    assert run(["down"]) == 0
    assert run(["status", "--json"]) == 0

    printed = capsys.readouterr()
    stopped = {"pid": None, "running": False}
    assert json.loads(printed.out) == {
        **dict.fromkeys(["api_url", "kafka", "postgres_url", "redis_url"]),
        "processes": dict.fromkeys(["worker", "api", "kafka", "postgres", "redis"], stopped),
    }
    assert printed.err == "nothing was running\n"
    assert not home.exists()


def test_down_clears_a_damaged_address_file(home):
    home.mkdir()
    (home / "addresses.json").write_text("{")

    assert run(["down"]) == 0
    assert not (home / "addresses.json").exists()


def test_a_home_that_is_a_file_is_refused_in_one_line(home, capsys):
    home.touch()

    assert run(["up"]) == 2
    assert capsys.readouterr().err == f"habitus: {home / 'run'}: Not a directory\n"


def test_a_busy_port_is_passed_over_without_contacting_its_owner():
    free = Ports().choose()
    with socket.create_server((LOOPBACK, 0)) as stranger:
        stranger.setblocking(False)

        assert Ports().choose(stranger.getsockname()[1], free) == free
        with pytest.raises(BlockingIOError):
            stranger.accept()


def test_no_port_is_handed_out_twice():
    ports = Ports()
    first = ports.choose()

    assert ports.choose(first) != first
