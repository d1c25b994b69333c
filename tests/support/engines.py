"""Temporal's and Prefect's own servers, on loopback and with no telemetry."""

import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

from habitus.local.processes import Processes
from habitus.local.tools import Tools, on_path
from tests.support.clients import environment, free_port
from tests.support.deployment import eventually
from tests.support.services import TOOLS


@contextmanager
def temporal_server(folder):
    """Its address. The program is fetched from conda-forge unless it is on the PATH."""
    (program,) = on_path("temporal") or [
        Tools(TOOLS, Processes(folder)).conda("temporalio-cli", "1.7") / "bin" / "temporal"
    ]
    # By default, a timer of less than a second takes a second.
    prompt_timers = ["--dynamic-config-value", 'history.timerProcessorMaxTimeShift="10ms"']
    command = [program, "server", "start-dev", "--headless", *prompt_timers, "--ip"]
    with _serving(command, folder) as address:
        health = [program, "operator", "cluster", "health", "--address", address]
        eventually(lambda: subprocess.run(health, capture_output=True).returncode == 0)
        yield address


@contextmanager
def prefect_server(folder):
    """The variables that lead a client to it."""
    variables = {
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    command = [sys.executable, "-m", "prefect", "server", "start", "--no-services", "--host"]
    with _serving(command, folder, **variables) as address:
        yield variables | {"PREFECT_API_URL": f"http://{address}/api"}


@contextmanager
def _serving(command, folder, **variables):
    port, log = free_port(), folder / "server.log"

    def listens():
        assert server.poll() is None, log.read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with log.open("wb") as file:
        server = subprocess.Popen(
            [*command, "127.0.0.1", "--port", str(port)],
            env=environment(**variables),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        eventually(listens, 150)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
