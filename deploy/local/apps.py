"""habitus's own processes in the stack: `migrate`, the worker and the API."""

import hashlib
import http.client
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import psutil

from habitus.local.ports import LOOPBACK
from habitus.local.processes import Command, PidFile, Processes

NAMES = ("worker", "api")
_FIXED = {
    "HABITUS_DATABASE": "",  # a shell that used a file before may still name it
    "HABITUS_HOST": LOOPBACK,
    "HABITUS_KAFKA_SECURITY_PROTOCOL": "PLAINTEXT",
    # With the same id, a new worker need not wait for the session of a killed one to expire.
    "HABITUS_WORKER_ID": "local",
}
# The stack's addresses are noted as they are; any other setting may be secret, so as a digest.
_WIRING = ("HABITUS_KAFKA", "HABITUS_REDIS_URL", "HABITUS_POSTGRES_URL")
_IGNORED = {*_FIXED, *_WIRING, "HABITUS_HOME", "HABITUS_API_URL", "HABITUS_TOPIC_PREFIX"}


class Apps:
    def __init__(self, home: Path, processes: Processes, wiring: Mapping[str, str]) -> None:
        """`wiring` holds the settings that name the servers, and the topic prefix."""
        self._processes = processes
        self._wiring = {f"HABITUS_{name.upper()}": value for name, value in wiring.items()}
        self._environment = {**os.environ, **_FIXED, **self._wiring, "HABITUS_HOME": str(home)}

    def is_wired(self, record: PidFile) -> bool:
        """Whether a running process was given the addresses that the servers have now."""
        return all(record.notes.get(name) == self._wiring[name] for name in _WIRING)

    def migrate(self) -> None:
        self._processes.run("migrate", self._command("migrate"), "create the tables and topics")

    def start_worker(self) -> None:
        flag = self._processes.records / "worker.ready"
        flag.unlink(missing_ok=True)
        command = self._command("worker", "--ready-file", str(flag))
        self._processes.start("worker", command, None, lambda pid, log: flag.exists())

    def start_api(self, port: int) -> None:
        command = self._command("serve", HABITUS_PORT=str(port))
        self._processes.start(
            "api", command, port, lambda pid, log: _listens(pid, port) and _is_healthy(port)
        )

    def _command(self, *arguments: str, **settings: str) -> Command:
        return Command(
            [sys.executable, "-P", "-m", "habitus.cli", *arguments],
            environment=self._environment | settings,
            notes=_digests() | self._wiring,
        )


def changed_settings(record: PidFile) -> set[str]:
    """The variables whose values here are not those that a running process was started with."""
    now = _digests()
    names = {*now, *record.notes} - _IGNORED
    return {name for name in names if now.get(name) != record.notes.get(name)}


def _digests() -> dict[str, str]:
    return {
        name: hashlib.sha256(os.fsencode(value)).hexdigest()
        for name, value in os.environ.items()
        if value and (name.startswith("HABITUS_") or name == "PORT") and name not in _IGNORED
    }


def _listens(pid: int, port: int) -> bool:
    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.Error:
        return False
    return any(one.status == psutil.CONN_LISTEN and one.laddr[1:] == (port,) for one in sockets)


def _is_healthy(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=2)) as connection:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
