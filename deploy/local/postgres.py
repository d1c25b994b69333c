"""Postgres: one cluster, with a generated password and its default durability."""

import hashlib
import os
import secrets
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from habitus.local.account import hand_over
from habitus.local.files import private_directory, staged, write_private
from habitus.local.identity import birth
from habitus.local.logs import Log
from habitus.local.ports import LOOPBACK
from habitus.local.processes import Command, wait_until
from habitus.local.server import Server
from habitus.local.tools import Version, first_suitable, on_path

_OLDEST = 14
_FETCHED = 17
# Distributions keep the server's programs off the PATH.
_PACKAGED = ("usr/lib/postgresql/*/bin/postgres", "usr/pgsql-*/bin/postgres")
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}


class Postgres(Server):
    name = "postgres"
    usual_port = 5432

    @property
    def _cluster(self) -> Path:
        return self.data / "cluster"

    @property
    def _password(self) -> Path:
        return self.data / "password"

    def address(self, port: int) -> str:
        return f"postgresql://habitus:{self._password.read_text()}@{LOOPBACK}:{port}/habitus"

    def prepare(self, port: int) -> Command:
        program = self._program()
        prefix = hand_over(private_directory(self.data), program)
        if not self._cluster.exists():
            self._create(prefix, program)
        options = {
            "listen_addresses": LOOPBACK,
            "port": port,
            "unix_socket_directories": "",  # A socket's path may be only about 100 bytes long.
            "cluster_name": self._title(),
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        arguments = [*prefix, str(program), "-D", self._cluster.name, *flags]
        # On SIGTERM, Postgres would wait for its clients to leave.
        return Command(arguments, self.data, _environment(), stop_signal=signal.SIGINT)

    def is_ready(self, pid: int, log: Log) -> bool:
        return "ready to accept connections" in log.text()

    def clean_up(self) -> None:
        """End the backends of a killed server, which would keep a new one from starting."""
        if not (self._cluster / "postmaster.pid").exists():
            return
        orphans = self._backends()
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()
        if wait_until(lambda: not any(birth(orphan.pid) for orphan in orphans), 15):
            # Postgres would take a zombie, or a stranger with the same pid, for a running server.
            (self._cluster / "postmaster.pid").unlink(missing_ok=True)

    def _backends(self) -> list[psutil.Process]:
        title = self._title()
        return [
            process
            for process in psutil.process_iter(["name", "cmdline"])
            if (process.info["name"] or "").startswith("postgres")
            and title in " ".join(process.info["cmdline"] or ())
        ]

    def _title(self) -> str:
        """Shown by each process of this cluster. Each has its own session, so no group has all."""
        place = b"%d %b" % (self._cluster.stat().st_ino, bytes(self._cluster.resolve()))
        return f"habitus-{hashlib.sha256(place).hexdigest()[:12]}"

    def _create(self, prefix: list[str], program: Path) -> None:
        write_private(self._password, secrets.token_hex(16))
        owner = self.data.stat()
        os.chown(self._password, owner.st_uid, -1, follow_symlinks=False)
        with staged(self._cluster) as draft:
            initdb = [
                str(program.with_name("initdb")),
                f"--pgdata={draft.name}",
                "--username=habitus",
                f"--pwfile={self._password.name}",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale=C",
            ]
            single = [str(program), "--single", "-D", draft.name, "--exit_on_error=on", "postgres"]
            for arguments, sql in ((initdb, ""), (single, "CREATE DATABASE habitus\n")):
                command = Command([*prefix, *arguments], self.data, _environment(), stdin=sql)
                self.processes.run("postgres-init", command, "create the Postgres database")

    def _program(self) -> Path:
        """A server that can read our data: only the major version that wrote them can."""
        marker = self._cluster / "PG_VERSION"
        written_by = int(marker.read_text()) if marker.exists() else None

        def suits(version: Version) -> bool:
            return version[0] == written_by if written_by else version[0] >= _OLDEST

        packaged = [path for pattern in _PACKAGED for path in Path("/").glob(pattern)]
        servers = [path.resolve() for path in on_path("postgres") + sorted(packaged, reverse=True)]
        found = first_suitable(
            (path for path in servers if path.with_name("initdb").exists()), suits
        )
        major = str(written_by or _FETCHED)
        return found or self.tools.conda("postgresql", major, anchored=True) / "bin" / "postgres"


def _environment() -> dict[str, str]:
    """None of the caller's `PG` variables or secrets, but whatever the program needs to load."""
    loader = {name: value for name, value in os.environ.items() if name.endswith("_LIBRARY_PATH")}
    return loader | _ENVIRONMENT
