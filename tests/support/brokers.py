"""Three Kafka brokers, set up as in production, each of which a test can make fail.

Each is a controller too, so any one may be down or frozen while the others keep a quorum.
"""

import base64
import json
import os
import shutil
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

from aiokafka.conn import create_conn
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest

from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Processes
from habitus.local.servers import Kafka
from habitus.local.tools import Tools
from tests.support.deployment import eventually, run
from tests.support.relay import Relay
from tests.support.services import TOOLS

_PRODUCTION = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 3,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    # Kafka's defaults, which the local stack shortens.
    "broker.heartbeat.interval.ms": 2000,
    "broker.session.timeout.ms": 9000,
}
_LISTENERS = ("PLAINTEXT", "CONTROLLER", "RELAYED")
_UNVERIFIED = ("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote")  # starts sooner


@contextmanager
def three_brokers(folder, properties=None):
    """A running `Brokers`. `properties` are further lines of each one's server.properties."""
    with ExitStack() as stack:
        brokers = Brokers(folder, _PRODUCTION | (properties or {}))
        for broker in brokers:
            stack.enter_context(broker.relay)
            stack.callback(broker.kill)
        brokers.format()
        brokers.mend()
        yield brokers


class Broker(Kafka):
    """Clients reach it at `direct`, or through `relay`. Brokers reach each other directly."""

    def __init__(self, folder, number, ports):
        processes = Processes(folder)
        super().__init__(folder, Tools(TOOLS, processes), processes)
        self.id, self.is_frozen, self.properties = number, False, {}
        self.listeners = {name: f"{LOOPBACK}:{ports.choose()}" for name in _LISTENERS}
        self.direct = self.listeners["PLAINTEXT"]
        self.relay = Relay(f"//{self.listeners['RELAYED']}")
        self.relayed = self.relay.url.removeprefix("//")

    def __repr__(self):
        return f"broker {self.id}"

    @property
    def pid(self):
        record = self.processes.record(self.name)
        return record.pid if record and record.alive() else None

    @property
    def answers(self):
        return self.pid is not None and not self.is_frozen

    def start(self):
        """Returns once it serves, which takes a quorum. `properties` may have changed."""
        command = self.prepare(0)
        java, *arguments = command.arguments
        command = replace(command, arguments=[java, *_UNVERIFIED, *arguments])
        self.processes.start(self.name, command, None, self.is_ready)

    def stop(self):
        """In good order: it first hands over what it leads."""
        self.thaw()
        self.processes.stop(self.name)

    def kill(self):
        self._signal(signal.SIGKILL)
        self.is_frozen = False
        self.processes.stop(self.name)

    def freeze(self):
        self._signal(signal.SIGSTOP)
        self.is_frozen = True

    def thaw(self):
        self._signal(signal.SIGCONT)
        self.is_frozen = False

    def silence(self):
        """The open connections of clients that came by `relayed` go silent. New ones work."""
        self.relay.silence()

    def _signal(self, number):
        if pid := self.pid:
            os.kill(pid, number)

    def _configure(self, port):
        super()._configure(port)
        own = {
            "node.id": self.id,
            "listeners": ",".join(f"{name}://{at}" for name, at in self.listeners.items()),
            "advertised.listeners": f"PLAINTEXT://{self.direct},RELAYED://{self.relayed}",
            "listener.security.protocol.map": ",".join(f"{n}:PLAINTEXT" for n in _LISTENERS),
        }
        with (self.data / "server.properties").open("a") as file:  # the last line of a name holds
            file.writelines(f"{name}={value}\n" for name, value in (own | self.properties).items())


class Brokers:
    """Iterate over it, or index it by a broker's id: 1, 2 or 3."""

    def __init__(self, folder, properties):
        ports = Ports()
        self._all = {n: Broker(folder / f"broker-{n}", n, ports) for n in (1, 2, 3)}
        voters = ",".join(f"{one.id}@{one.listeners['CONTROLLER']}" for one in self)
        for broker in self:
            broker.properties = {"controller.quorum.voters": voters} | properties

    def __iter__(self):
        return iter(self._all.values())

    def __getitem__(self, number):
        return self._all[number]

    @cached_property
    def address(self):
        """For HABITUS_KAFKA."""
        return ",".join(broker.direct for broker in self)

    @cached_property
    def relayed(self):
        """For HABITUS_KAFKA, if connections are to go silent."""
        return ",".join(broker.relayed for broker in self)

    def format(self):
        """Kafka's tool runs once, and the others get copies."""
        first, *others = self
        first.prepare(0)
        lines = (first.data / "log" / "meta.properties").read_text().splitlines()
        for broker in others:
            shutil.copytree(first.data / "log", broker.data / "log")
            directory = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            own = [f"node.id={broker.id}", f"directory.id={directory}"]
            (broker.data / "log" / "meta.properties").write_text("\n".join([*lines, *own, ""]))

    def mend(self):
        """Thaws and starts all, and waits until each partition has all of its replicas in sync."""
        for broker in self:
            broker.thaw()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.start, [broker for broker in self if broker.pid is None]))
        eventually(lambda: all(map(self._looks_whole_to, self)), 120)

    def leaders(self, topic):
        """The broker that leads each partition, by its number. None where none does."""
        (_, _, _, partitions), *_ = self._ask(MetadataRequest([topic], False)).topics
        return {number: self._all.get(leader) for _, number, leader, *_ in partitions}

    def coordinator(self, group):
        request = FindCoordinatorRequest(group, 0)
        return eventually(lambda: self._all.get(self._ask(request).coordinator_id))

    def controller(self):
        """The active one. To clients, Kafka names any broker as the controller."""

        def elected():
            paths = (one.data / "log/__cluster_metadata-0/quorum-state" for one in self)
            states = [json.loads(path.read_text()) for path in paths]
            latest = max((state["leaderEpoch"], state["leaderId"]) for state in states)
            return self._all.get(latest[1])

        return eventually(elected)

    def _looks_whole_to(self, broker):
        metadata = self._ask(MetadataRequest(), broker)
        return len(metadata.brokers) == len(self._all) and all(
            set(replicas) == set(in_sync)
            for *_, partitions in metadata.topics
            for _, _, _, replicas, in_sync, *_ in partitions
        )

    def _ask(self, request, broker=None):
        async def ask(address):
            host, port = address.split(":")
            connection = await create_conn(host, int(port))
            try:
                return await connection.send(request)
            finally:
                await connection.close()

        return run(ask((broker or next(one for one in self if one.answers)).direct))
