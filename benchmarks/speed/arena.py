"""The services and contestants of one run. Each starts when a row first needs it."""

import itertools
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import psutil

from benchmarks.speed import gate, population
from benchmarks.speed.broker import PARTITIONS
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.contestants import Contestant, Habitus, delete_changelogs, start_peer
from benchmarks.speed.drain import Figures, drain
from benchmarks.speed.load import Load, Traffic
from benchmarks.speed.meter import server_at
from tests.support.deployment import Deployment, run
from tests.support.services import Services, running_services

HEALTHY = ("unprotected", "protected")  # two more of our workers, alike but for one rule
_SCRIPTS = {"faust": "faust_echo.py", "aiokafka": "bare_loop.py", "quix": "quix_count.py"}


@dataclass(frozen=True)
class Options:
    repeats: int
    events: int  # of one drain
    seconds: float  # of one latency measurement
    folder: Path
    quix_python: Path


class Arena(ExitStack):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.load = options, Load()
        self._parts = itertools.count(1)
        self._contestants: dict[str, Contestant] = {}

    @cached_property
    def services(self) -> Services:
        return self.enter_context(running_services())

    @cached_property
    def servers(self) -> dict[str, psutil.Process]:
        """Those whose CPU time can be read."""
        found = {
            "postgres": server_at(self.services.postgres_url, "postgres"),
            "broker": server_at(self.services.kafka, "java"),
        }
        return {name: process for name, process in found.items() if process}

    @cached_property
    def deployment(self) -> Deployment:
        return self._deploy()

    def traffic(self, events: int, **changes: object) -> Traffic:
        """Events that no contestant has had."""
        return replace(self.load, **changes).traffic(events, next(self._parts))

    def history(self, **changes: object) -> Traffic:
        return replace(self.load, **changes).history(next(self._parts))

    def drain(self, contestant: Contestant, traffic: Traffic) -> Figures:
        return drain(contestant, traffic, self.servers)

    def contestant(self, name: str) -> Contestant:
        """It has joined its group, and answered one UOW of every user."""
        if name not in self._contestants:
            say(f"starting {name}")
            contestant = self._start(name)
            first = self.history(healthy=name in HEALTHY) if name != "gate" else None
            drain(contestant, first or gate.traffic(100)[1], {}, pause=False)
            self._contestants[name] = contestant
        return self._contestants[name]

    def dismiss(self, *names: str) -> None:
        """So that it takes nothing from later rows."""
        for name in self._contestants.keys() & names:
            self._contestants.pop(name).stop()

    def tenfold(self) -> tuple[Habitus, dict[str, dict[str, int]]]:
        """A warm worker on ten times the state that ours has now, and the sizes of both."""
        say("copying the state tenfold")
        deployment = self._deploy()
        urls = (d.settings.postgres_url for d in (self.deployment, deployment))
        sizes = run(population.copy_tenfold(*urls))
        say("starting a worker on it")
        worker = Habitus("tenfold", deployment)
        drain(worker, self.history(users=10 * self.load.users), {}, pause=False)
        return worker, sizes

    def _start(self, name: str) -> Contestant:
        if name == "habitus":
            url = self.deployment.settings.postgres_url
            run(population.save_rules(url, self.load, self.options.folder))
            return Habitus(name, self.deployment)
        if name == "gate":
            return Habitus(name, self._deploy())
        if name in HEALTHY:
            deployment = self._deploy()
            url = deployment.settings.postgres_url
            run(population.save_rules(url, self.load, self.options.folder))
            worker = Habitus(name, deployment)
            worker.apply([gate.protection()] if name == "protected" else [])
            return worker
        if name != "quix":
            return start_peer(name, _SCRIPTS[name], self.deployment)
        if not self.options.quix_python.exists():
            raise BenchmarkError(f"no {self.options.quix_python}: `make bench` installs Quix there")
        python, deployment = str(self.options.quix_python.absolute()), self.deployment
        self.callback(lambda: run(delete_changelogs(deployment)))
        return start_peer(name, _SCRIPTS[name], deployment, python)

    def _deploy(self) -> Deployment:
        services = self.services
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="habitus-bench-")))
        return self.enter_context(Deployment(services, folder, PARTITIONS))


def say(line: str) -> None:
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)
