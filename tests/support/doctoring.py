"""Running `habitus doctor`, and pasting its cures into the programs that they are written for."""

import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from aiokafka.admin import AIOKafkaAdminClient

from habitus.drivers.doctor.examination import examine
from habitus.drivers.doctor.visit import Visit
from habitus.local.processes import Command, Processes
from habitus.local.servers import _KAFKA_VERSION, Kafka, Postgres, Redis
from habitus.local.tools import QUICK_START, Tools, find_java, maven
from habitus.streams.clients import running
from tests.support.deployment import eventually, run
from tests.support.services import TOOLS

_KAFKA_TOOLS = {
    "topics": "org.apache.kafka.tools.TopicCommand",
    "acls": "org.apache.kafka.tools.AclCommand",
    "configs": "kafka.admin.ConfigCommand",
    "reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "transactions": "org.apache.kafka.tools.TransactionsCommand",
}
_FETCH_FAKETIME = """mkdir libfaketime && cd libfaketime
    apt-get download libfaketime && dpkg --extract ./*.deb . && rm ./*.deb"""


def findings(settings, service, may_write=False, seconds=30):
    sections = run(examine(Visit(settings, seconds, may_write)))
    return [one for section in sections if section.service == service for one in section.findings]


def levels(found, *wanted):
    """The level of each check that has one of those wanted, or else a warning or a fault."""
    return {one.check: one.level for one in found if one.level in (wanted or ("warning", "fault"))}


def once_it_finds(expected, settings, service):
    """The findings, when their warnings and faults are these. Servers take a moment to change."""
    last = []

    def has_them():
        last[:] = findings(settings, service)
        return levels(last) == expected

    try:
        eventually(has_them, 20)
    except AssertionError:
        pytest.fail("\n".join(f"{one.level} {one.check}: {one.text}" for one in last))
    return last


def on_kafka(address, work):
    async def administer():
        async with running(AIOKafkaAdminClient(bootstrap_servers=address)) as admin:
            return await work(admin)

    return run(administer())


class Operator:
    """Pastes the commands of findings, as an administrator."""

    def __init__(self, folder):
        self.folder, self._processes = folder, Processes(folder)
        self._tools = Tools(TOOLS, self._processes)

    def in_shell(self, found):
        """Each finding's in a shell of its own, side by side."""

        def paste(finding):
            path = f"{self.kafka_tools()}:{os.environ['PATH']}"
            self._paste(["sh", "-e"], [finding], "sh", env=os.environ | {"PATH": path})

        self.kafka_tools()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(paste, _curable(found)))

    def in_psql(self, found, url):
        self._paste(self.psql(url), found, "psql")

    def psql(self, url):
        server = Postgres(self.folder, self._tools, self._processes)._program()
        return [server.with_name("psql"), "-v", "ON_ERROR_STOP=1", url]

    def in_redis_cli(self, found, port):
        server = Redis(self.folder, self._tools, self._processes)._program()
        said = self._paste([server.with_name("redis-cli"), "-p", str(port)], found, "redis-cli")
        assert set(said.split()) == {"OK"}, said

    def with_clock_ahead(self, seconds):
        """The variables under which a program's clock is that far ahead."""
        command = Command(["sh", "-ec", _FETCH_FAKETIME])
        folder = self._tools.fetch("libfaketime", "libfaketime", command, TOOLS / "libfaketime")
        return {
            "LD_PRELOAD": str(next(folder.rglob("libfaketime.so.1"))),
            "FAKETIME": f"+{seconds}",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, Java spins where it should wait
        }

    def _paste(self, program, found, kind, **options):
        assert {one.run_in for one in _curable(found)} == {kind}
        text = "".join(f"{command}\n" for one in _curable(found) for command in one.commands)
        done = subprocess.run(
            program, input=text, text=True, capture_output=True, cwd=self.folder, **options
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    @cache  # noqa: B019
    def kafka_tools(self):
        """A folder with Kafka's scripts. As in its distribution, each runs one class."""
        java, name = find_java(self._tools), f"kafka-tools-{_KAFKA_VERSION}"
        repository = TOOLS / "maven-repository"
        copy = maven(
            self._tools,
            java,
            repository,
            "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy",
            f"-Dartifact=org.apache.kafka:kafka-tools:{_KAFKA_VERSION}",
            f"-DoutputDirectory={TOOLS / name}",
        )
        own = self._tools.fetch(name, "Kafka's tools with Maven", copy, repository)
        jars = Kafka(self.folder, self._tools, self._processes)._jars(java)
        (scripts := self.folder / "bin").mkdir()
        for tool, main in _KAFKA_TOOLS.items():
            launch = [str(java), *QUICK_START, "-XX:+UseSerialGC", "-cp", f"{jars}/*:{own}/*", main]
            script = scripts / f"kafka-{tool}.sh"
            script.write_text(f'#!/bin/sh\nexec {shlex.join(launch)} "$@" < /dev/null\n')
            script.chmod(0o755)
        return scripts


def _curable(found):
    return [one for one in found if one.commands and one.level in ("warning", "fault")]
