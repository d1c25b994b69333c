"""The processes that answer the load, each with topics of its own on the one broker."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

import orjson
import psutil
from aiokafka.admin import AIOKafkaAdminClient

from benchmarks.speed.broker import Reader
from benchmarks.speed.check import BenchmarkError, check_commands, check_echoes
from benchmarks.speed.load import Traffic
from habitus.engine.topics import Topics
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.settings import Settings
from habitus.streams.admin import create_topics
from habitus.streams.clients import running
from tests.support.deployment import Deployment, run

PEERS = Path(__file__).parent / "peers"
_PATIENCE_SECONDS = 240


class Contestant:
    """As it stands, a peer: a script that owes each event one reply."""

    def __init__(self, name: str, settings: Settings, process: subprocess.Popen, log: Path) -> None:
        self.name, self.kafka, self.topics = name, settings.kafka, Topics(settings.topic_prefix)
        self.answers = self.topics.output_of[RuleCommand.TYPE]
        self.process, self._child, self._log = psutil.Process(process.pid), process, log

    def owes(self, traffic: Traffic) -> int:
        return len(traffic.events)

    def check(self, traffic: Traffic, answers: list[Json]) -> None:
        check_echoes(traffic.events, answers)

    def settle(self) -> None:
        """Wait for the work that follows the last answer."""

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not is_done():
            if self._child.poll() is not None or time.monotonic() > deadline:
                ending = self._log.read_text(errors="replace")[-2000:]
                raise BenchmarkError(f"{self.name} stopped answering. Its log ends:\n{ending}")
            time.sleep(0.1)

    def stop(self) -> None:
        self._child.kill()
        self._child.wait()


class Habitus(Contestant):
    """One `habitus worker`, with default settings."""

    def __init__(self, name: str, deployment: Deployment) -> None:
        worker = deployment.start_worker(HABITUS_CLOCK_ENABLED="true")
        super().__init__(name, deployment.settings, worker, worker.log)
        self.deployment = deployment

    def owes(self, traffic: Traffic) -> int:
        return sum(map(len, traffic.expected.values()))

    def check(self, traffic: Traffic, answers: list[Json]) -> None:
        check_commands(traffic.expected, answers)

    def settle(self) -> None:
        """All the events, and then what they teach the roles."""
        with closing(Reader(self.kafka, self.answers)) as reader:
            for topics in (self.topics.type_of, [self.topics.inbox["role"]]):
                self.wait_until(partial(self._has_read, topics, reader))

    def apply(self, events: list[Json]) -> None:
        for event in events:
            self.deployment.connected(lambda s, event=event: s.write(event), event["tenant"])

    def _has_read(self, topics: Iterable[str], reader: Reader) -> bool:
        lanes = [orjson.loads(row[0]) for row in self.deployment.sql("SELECT offsets FROM lanes")]
        return all(
            sum(lane.get(topic, 0) for lane in lanes) >= sum(reader.ends(topic)) for topic in topics
        )


def start_peer(
    name: str, script: str, deployment: Deployment, python: str = sys.executable
) -> Contestant:
    """Its topics are set up as habitus's are, and go with the deployment."""
    prefix = f"{deployment.settings.topic_prefix}{name}."
    settings = deployment.settings.model_copy(update={"topic_prefix": prefix})
    run(create_topics(settings))
    topics = Topics(prefix)
    arguments = [settings.kafka, topics.group, topics.output_of[RuleCommand.TYPE], *topics.type_of]
    log = deployment.folder / f"{name}.log"
    process = spawn(python, script, arguments, deployment, log)
    return Contestant(name, settings, process, log)


def spawn(
    python: str, script: str, arguments: list[str], deployment: Deployment, log: Path
) -> subprocess.Popen:
    with log.open("wb") as file:
        process = subprocess.Popen(
            [python, PEERS / script, *arguments],
            cwd=deployment.folder,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    deployment.processes.append(process)
    return process


async def delete_changelogs(deployment: Deployment) -> None:
    """Quix Streams names them itself, so the deployment does not know them as its own."""
    async with running(AIOKafkaAdminClient(bootstrap_servers=deployment.settings.kafka)) as admin:
        prefix = f"changelog__{deployment.settings.topic_prefix}"
        await admin.delete_topics([t for t in await admin.list_topics() if t.startswith(prefix)])
