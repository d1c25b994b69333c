"""Bringing the stack up and down, and reporting its status."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from functools import partial

from pydantic import BaseModel

from habitus.local import apps
from habitus.local.files import locked, private_directory, write_private
from habitus.local.ports import LOOPBACK, Ports, is_free
from habitus.local.processes import Failed, Processes
from habitus.local.progress import say
from habitus.local.servers import Kafka, Postgres, Redis
from habitus.local.tools import Tools
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.settings import ADDRESS_FILE, Settings

SERVERS = ("kafka", "postgres", "redis")
NAMES = (*apps.NAMES, *SERVERS)
_PORT_ATTEMPTS = 3


class ProcessStatus(BaseModel):
    pid: int | None
    running: bool


class Status(BaseModel):
    """The address and the pid of a process that is not running are None."""

    api_url: str | None
    kafka: str | None
    postgres_url: str | None
    redis_url: str | None
    processes: dict[str, ProcessStatus]

    def addresses(self) -> dict[str, str]:
        """Of the processes that run, under the names of their settings."""
        return self.model_dump(exclude={"processes"}, exclude_none=True)

    def table(self) -> str:
        addresses = {
            "api": self.api_url,
            "kafka": self.kafka,
            "postgres": re.sub(r":\w+@", ":***@", self.postgres_url or ""),
            "redis": self.redis_url,
        }
        rows = []
        for name, process in self.processes.items():
            state = f"running  pid {process.pid:<8}" if process.running else "stopped"
            rows.append(f"{name:<9} {state} {addresses.get(name) or ''}".rstrip())
        return "\n".join(rows)


class Stack:
    """The stack under `settings.home`. Any number of processes may use it at once."""

    def __init__(self, settings: Settings, *, usual_ports: bool = True) -> None:
        self._settings = settings
        self._usual_ports = usual_ports
        self._home = settings.home.expanduser().absolute()
        self._address_file = self._home / ADDRESS_FILE
        self._processes = Processes(self._home)
        tools = Tools(self._home / "tools", self._processes)
        self._servers = {
            kind.name: kind(self._home, tools, self._processes) for kind in (Kafka, Postgres, Redis)
        }

    def up(self, only_services: bool = False) -> Status:
        """Start whatever is not running, and return when all is ready.

        If that fails, what this call started is stopped, and the rest is left running.
        """
        with self._lock():
            before = {name: self._processes.running(name) for name in NAMES}
            try:
                self._bring_up(only_services)
            except BaseException:
                self._stop(
                    name
                    for name in self._processes.names()
                    if before.get(name) != self._processes.record(name)
                )
                raise
            finally:
                self._publish_addresses()
            return self.status()

    def down(self) -> bool:
        """Stop everything and keep the data. False if nothing was running."""
        if not self._processes.records.is_dir() and not self._address_file.exists():
            return False
        with self._lock():
            self._address_file.unlink(missing_ok=True)
            names = {*self._processes.names(), *SERVERS}
            stopped = self._stop(names)
            self._processes.forget(names)
            return stopped

    def status(self) -> Status:
        records = {name: self._processes.running(name) for name in NAMES}
        ports = {name: record.port for name, record in records.items() if record and record.port}
        at = {name: self._servers[name].address(ports[name]) for name in SERVERS if name in ports}
        return Status(
            api_url=f"http://{LOOPBACK}:{ports['api']}" if "api" in ports else None,
            kafka=at.get("kafka"),
            postgres_url=at.get("postgres"),
            redis_url=at.get("redis"),
            processes={
                name: ProcessStatus(pid=record.pid if record else None, running=bool(record))
                for name, record in records.items()
            },
        )

    def _bring_up(self, only_services: bool) -> None:
        ports = Ports()
        # What an earlier command left half started or half stopped cannot be trusted.
        self._stop(self._missing({*self._processes.names(), *SERVERS}))
        self._together(partial(self._start_server, name, ports) for name in self._missing(SERVERS))
        self._require(SERVERS)
        if not only_services:
            self._start_apps(ports)
            self._require(NAMES)

    def _start_server(self, name: str, ports: Ports) -> None:
        server = self._servers[name]

        def start(port: int) -> None:
            self._processes.start(name, server.prepare(port), port, server.is_ready)

        usual = server.usual_port if self._usual_ports else None
        preferred = self._last_port(name), usual
        self._announce(name, partial(self._on_a_port, name, start, ports, *preferred))

    def _start_apps(self, ports: Ports) -> None:
        wiring = self.status().model_dump(include={"kafka", "postgres_url", "redis_url"})
        ours = apps.Apps(self._home, self._processes, wiring | {"topic_prefix": self._prefix()})
        for name in apps.NAMES:
            if (record := self._processes.running(name)) and not ours.is_wired(record):
                say(f"restarting {name}: a server has moved to another port")
                self._processes.stop(name)
        self._warn_of_changed_settings()
        chosen = self._settings.port if "port" in self._settings.model_fields_set else None
        preferred = chosen, self._last_port("api"), self._settings.port
        starts: dict[str, Callable[[], None]] = {
            "worker": ours.start_worker,
            "api": partial(self._on_a_port, "api", ours.start_api, ports, *preferred),
        }
        if missing := self._missing(apps.NAMES):
            ours.migrate()
            self._together(partial(self._announce, name, starts[name]) for name in missing)

    def _on_a_port(
        self, name: str, start: Callable[[int], None], ports: Ports, *preferred: int | None
    ) -> None:
        wanted = next(filter(None, preferred), None)
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            port = ports.choose(*preferred)
            if wanted and port != wanted:
                say(f"port {wanted} is busy: {name} takes {port}")
            try:
                start(port)
            except Failed as failure:
                self._stop([name])
                # Somebody may take a port between our probe and the server's own bind.
                port_was_taken = " in use" in failure.cause or not is_free(port)
                if not (port_was_taken and attempts_left):
                    raise
            else:
                return

    def _last_port(self, name: str) -> int | None:
        """The port that a dead process had. Its clients may still be trying it."""
        record = self._processes.record(name)
        return record.port if record else None

    def _announce(self, name: str, start: Callable[[], None]) -> None:
        began = time.monotonic()
        say(f"starting {name}")
        start()
        say(f"{name} is ready ({time.monotonic() - began:.1f} s)")

    def _together(self, jobs: Iterable[Callable[[], None]]) -> None:
        """Run jobs side by side. The first failure cancels the others, and is raised."""
        self._processes.cancelled.clear()
        with ThreadPoolExecutor() as pool:
            try:
                for future in as_completed([pool.submit(job) for job in jobs]):
                    future.result()
            except BaseException:
                self._processes.cancelled.set()
                raise

    def _stop(self, names: Iterable[str]) -> bool:
        """Stop clients before their servers. True if any was running."""
        wanted = set(names)
        servers = wanted & set(SERVERS)
        with ThreadPoolExecutor() as pool:
            stopped = list(pool.map(self._processes.stop, wanted - servers))
            stopped += pool.map(self._processes.stop, servers)
        for name in servers:
            self._servers[name].clean_up()
        return any(stopped)

    def _missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self._processes.running(name)]

    def _require(self, names: Iterable[str]) -> None:
        for name in self._missing(names):
            log = self._processes.logs / f"{name}.log"
            raise Unavailable(f"{name} stopped while the rest was starting (see {log})")

    def _prefix(self) -> str:
        """The topic prefix. The worker and the API must agree on it, so a running one decides."""
        for name in apps.NAMES:
            if record := self._processes.running(name):
                return record.notes["HABITUS_TOPIC_PREFIX"]
        return self._settings.topic_prefix

    def _warn_of_changed_settings(self) -> None:
        records = [record for name in apps.NAMES if (record := self._processes.running(name))]
        changed = {name for record in records for name in apps.changed_settings(record)}
        if self._prefix() != self._settings.topic_prefix:
            changed.add("HABITUS_TOPIC_PREFIX")
        if changed:
            say(
                f"warning: the running stack has other values of {', '.join(sorted(changed))}: "
                "to apply yours, run `habitus down`, then `habitus up`"
            )

    def _publish_addresses(self) -> None:
        addresses = self.status().addresses()
        if addresses:
            addresses["topic_prefix"] = self._prefix()
            write_private(self._address_file, json.dumps(addresses, indent=2))
        else:
            self._address_file.unlink(missing_ok=True)

    def _lock(self) -> AbstractContextManager[int]:
        records = private_directory(self._processes.records)
        # Files that root wrote would lock the owner out.
        if (owner := records.stat().st_uid) != os.geteuid():
            raise HabitusError(f"the stack in {self._home} belongs to user {owner}: run as them")
        return locked(records / "lock", "waiting for another `habitus up` or `habitus down`")
