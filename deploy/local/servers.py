"""How to set up and run Kafka, Postgres and Redis, and how to tell that each is ready."""

import base64
import hashlib
import os
import secrets
import signal
import uuid
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import psutil

from habitus.local.account import hand_over
from habitus.local.files import private_directory, staged, write_private
from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Command, Log, Processes, identity, wait_until
from habitus.local.tools import (
    QUICK_START,
    Tools,
    Version,
    find_java,
    first_suitable,
    java_environment,
    maven,
    on_path,
)

_KAFKA_VERSION = "4.1.2"
_HERE = Path(__file__).parent
_KAFKA_OPTIONS = (
    *QUICK_START,
    "-XX:+UseSerialGC",
    "-Xms128m",
    "-Xmx512m",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.configurationFile=log4j2.properties",
)

_OLDEST_POSTGRES = 14
_FETCHED_POSTGRES = 17
# Distributions keep the server's programs off the PATH.
_PACKAGED_POSTGRES = ("usr/lib/postgresql/*/bin/postgres", "usr/pgsql-*/bin/postgres")
_POSTGRES_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}


class Server(ABC):
    name: ClassVar[str]
    usual_port: ClassVar[int]

    def __init__(self, home: Path, tools: Tools, processes: Processes) -> None:
        self.data = home / "data" / self.name
        self.tools = tools
        self.processes = processes

    @abstractmethod
    def address(self, port: int) -> str: ...

    @abstractmethod
    def prepare(self, port: int) -> Command:
        """Fetch and set up whatever is missing, and say how to run the server, which is down."""

    @abstractmethod
    def is_ready(self, pid: int, log: Log) -> bool:
        """Whether this very process serves. A stranger on its port must not count."""

    def clean_up(self) -> None:  # noqa: B027
        """Remove what a killed server has left behind."""


class Kafka(Server):
    """One KRaft node, run from the jars that Maven resolves."""

    name = "kafka"
    usual_port = 9092

    def address(self, port: int) -> str:
        return f"{LOOPBACK}:{port}"

    def prepare(self, port: int) -> Command:
        java = find_java(self.tools)
        launch = [str(java), *_KAFKA_OPTIONS, "-cp", f"{self._jars(java)}/*"]
        self._configure(port)
        if not (self.data / "log").exists():
            self._format(launch)
        return Command([*launch, "kafka.Kafka", "server.properties"], self.data, java_environment())

    def is_ready(self, pid: int, log: Log) -> bool:
        return "Kafka Server started" in log.text()

    def _configure(self, port: int) -> None:
        controller = self.address(Ports().choose())
        properties = (_HERE / "kafka.properties").read_text() + (
            f"\nlisteners=PLAINTEXT://{self.address(port)},CONTROLLER://{controller}"
            f"\ncontroller.quorum.voters=1@{controller}\n"
        )
        private_directory(self.data)
        write_private(self.data / "server.properties", properties)
        write_private(self.data / "log4j2.properties", (_HERE / "log4j2.properties").read_text())

    def _format(self, launch: list[str]) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        properties = self.data / "format.properties"
        with staged(self.data / "log") as draft:
            usual = (self.data / "server.properties").read_text()
            write_private(properties, f"{usual}log.dirs={draft.name}\n")
            arguments = [*launch, *tool, f"--config={properties.name}"]
            command = Command(arguments, self.data, java_environment(), stop_signal=signal.SIGKILL)
            self.processes.run("kafka-format", command, "create Kafka's data directory")
        properties.unlink()

    def _jars(self, java: Path) -> Path:
        name = f"kafka-{_KAFKA_VERSION}"
        jars = self.tools.directory / name
        if self.tools.has(name):
            return jars
        repository = self.tools.directory / "maven-repository"
        project = (
            f"--file={_HERE / 'pom.xml'}",
            f"-Dkafka.version={_KAFKA_VERSION}",
            f"-Dlibs={jars}",
        )
        command = maven(self.tools, java, repository, *project)
        return self.tools.fetch(name, f"Kafka {_KAFKA_VERSION} with Maven", command, repository)


class Postgres(Server):
    """One cluster, with a generated password and its default durability."""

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
            # Every event probes the index of `seen`. The default holds that of two million.
            "shared_buffers": "512MB",
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        arguments = [*prefix, str(program), "-D", self._cluster.name, *flags]
        # On SIGTERM, Postgres would wait for its clients to leave.
        return Command(arguments, self.data, _postgres_environment(), stop_signal=signal.SIGINT)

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
        if wait_until(lambda: not any(identity(orphan.pid) for orphan in orphans), 15):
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
                command = Command(
                    [*prefix, *arguments], self.data, _postgres_environment(), stdin=sql
                )
                self.processes.run("postgres-init", command, "create the Postgres database")

    def _program(self) -> Path:
        """A server that can read our data: only the major version that wrote them can."""
        marker = self._cluster / "PG_VERSION"
        written_by = int(marker.read_text()) if marker.exists() else None

        def suits(version: Version) -> bool:
            return version[0] == written_by if written_by else version[0] >= _OLDEST_POSTGRES

        packaged = [path for pattern in _PACKAGED_POSTGRES for path in Path("/").glob(pattern)]
        servers = [path.resolve() for path in on_path("postgres") + sorted(packaged, reverse=True)]
        found = first_suitable(
            (path for path in servers if path.with_name("initdb").exists()), suits
        )
        major = str(written_by or _FETCHED_POSTGRES)
        return found or self.tools.conda("postgresql", major, anchored=True) / "bin" / "postgres"


def _postgres_environment() -> dict[str, str]:
    """None of the caller's `PG` variables or secrets, but whatever the program needs to load."""
    loader = {name: value for name, value in os.environ.items() if name.endswith("_LIBRARY_PATH")}
    return loader | _POSTGRES_ENVIRONMENT


class Redis(Server):
    """A cache of Postgres, so it keeps nothing on disk."""

    name = "redis"
    usual_port = 6379

    def address(self, port: int) -> str:
        return f"redis://{LOOPBACK}:{port}/0"

    def prepare(self, port: int) -> Command:
        options = ["--bind", LOOPBACK, "--port", str(port), "--save", "", "--appendonly", "no"]
        return Command([self._program(), *options], cwd=private_directory(self.data))

    def is_ready(self, pid: int, log: Log) -> bool:
        return "Ready to accept connections" in log.text()

    def _program(self) -> Path:
        found = first_suitable(on_path("redis-server"), lambda version: version >= (7,))
        return found or self.tools.conda("redis-server", "8") / "bin" / "redis-server"
