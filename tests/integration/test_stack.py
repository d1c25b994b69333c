"""The local stack, through the real command."""

import json
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import asyncpg
import httpx
import psutil
import pytest

from habitus.local.processes import identity, wait_until
from tests.support.services import scratch_home


class Shell:
    def __init__(self, home):
        self.home = home
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HABITUS_")}
        self.environment = inherited | {"HABITUS_HOME": str(home)}

    def begin(self, *arguments, **settings):
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "habitus.cli", *arguments],
            env=self.environment | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **settings):
        return finish(self.begin(*arguments, **settings))

    def status(self):
        status = json.loads(self.run("status", "--json")[0])
        return status, {name: process["pid"] for name, process in status["processes"].items()}

    def strays(self):
        """Whatever runs in this home or on its behalf, found without the stack's own records."""
        home = str(self.home.resolve())
        return [
            process
            for process in psutil.process_iter(["cwd", "environ"])
            if (process.info["cwd"] or "").startswith(home)
            or (process.info["environ"] or {}).get("HABITUS_HOME") == str(self.home)
        ]


def finish(command, status=0):
    """Returns only if no server has kept the command's pipes open."""
    out, err = command.communicate()
    assert command.returncode == status, err
    return out, err


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    assert wait_until(lambda: not any(map(identity, pids)), 10)


def occupy(port=0):
    return socket.create_server(("127.0.0.1", port))


@pytest.fixture
def shell():
    with scratch_home() as home:
        yield Shell(home)


async def test_the_stack_survives_busy_ports_and_kills_and_leaves_only_its_data(shell):
    first = shell.begin("up")
    assert wait_until((shell.home / "data/postgres/cluster.new").exists, 240)
    first.kill()
    finish(first, -signal.SIGKILL)

    with occupy() as stranger:
        shell.environment["HABITUS_PORT"] = str(stranger.getsockname()[1])
        both = [shell.begin("up"), shell.begin("up")]
        said = "".join(finish(up)[1] for up in both)
    status, pids = shell.status()
    assert said.count("starting kafka") == 1
    assert f"port {shell.environment['HABITUS_PORT']} is busy" in said
    async with httpx.AsyncClient(trust_env=False) as client:
        assert (await client.get(f"{status['api_url']}/healthz")).status_code == 200
    addresses = shell.home / "addresses.json"
    assert json.loads(addresses.read_text())["postgres_url"] == status["postgres_url"]
    assert addresses.stat().st_mode & 0o777 == 0o600

    assert shell.run("up")[1] == ""
    assert "HABITUS_TICK_SECONDS" in shell.run("up", HABITUS_TICK_SECONDS="5")[1]
    assert shell.status()[1] == pids

    # A frozen backend stands for one that is too busy to notice that its server has died.
    connection = await asyncpg.connect(status["postgres_url"])
    await connection.execute("CREATE TABLE kept AS SELECT 'é' AS letter")
    backend = psutil.Process(connection.get_server_pid())
    backend.suspend()
    kill(pids["postgres"], pids["worker"])
    shell.run("up")
    connection.terminate()
    earlier, (status, pids) = pids, shell.status()
    assert identity(backend.pid) is None
    assert all(pids.values())
    assert {name for name in pids if pids[name] != earlier[name]} == {"postgres", "worker"}

    kill(pids["kafka"], pids["redis"], pids["api"])
    with occupy(urlsplit(f"//{status['kafka']}").port):
        said = shell.run("up")[1]
    earlier, (status, pids) = status, shell.status()
    assert "restarting worker" in said
    assert all(pids.values())
    assert status["kafka"] != earlier["kafka"]
    connection = await asyncpg.connect(status["postgres_url"])
    assert await connection.fetchval("SELECT letter FROM kept") == "é"

    assert shell.strays()
    shell.run("down")
    connection.terminate()
    assert shell.strays() == []
    assert not addresses.exists()
    assert (shell.home / "data/postgres/cluster/PG_VERSION").exists()


def test_a_failed_start_names_its_cause_and_leaves_nothing_running(shell):
    _, said = finish(shell.begin("up", _JAVA_OPTIONS="-Xmx64m"), status=1)

    assert "Initial heap size" in said.splitlines()[-1]
    assert str(shell.home / "logs") in said.splitlines()[-1]
    assert shell.strays() == []
    assert not (shell.home / "addresses.json").exists()
