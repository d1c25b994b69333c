"""Asking brokers about themselves and their topics, in a way that no frozen one can hold up."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    IncompatibleBrokerVersion,
    KafkaConnectionError,
    KafkaError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from habitus.schemas.kafka import connection_options, raise_if_misconfigured
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors
from habitus.streams.wire import BROKER, TOPIC, RegisteredBrokers

AWAY = (OSError, KafkaError)  # TimeoutError is an OSError
_SET_ON_THE_TOPIC = 1


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Partition(NamedTuple):
    number: int
    leader: int  # -1 if it has none
    replicas: list[int]
    in_sync: list[int]


@dataclass
class Topic:
    name: str
    partitions: list[Partition]
    config: dict[str, str] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)  # the settings that are not the brokers' defaults
    unreadable: str | None = None  # why there are no settings

    @property
    def copies(self) -> int:
        return min(len(partition.replicas) for partition in self.partitions)


class Cluster:
    """One connection to each broker. One that could not be made is not tried again."""

    def __init__(self, settings: Settings, seconds: float) -> None:
        self._options, self.seconds = connection_options(settings), seconds
        hosts = collect_hosts(self._options.pop("bootstrap_servers"), randomize=False)
        self.bootstrap = [Address(host, port) for host, port, _ in hosts]
        self.brokers: dict[int, Address] = {}  # those that the cluster takes for live
        self.hidden: set[str] = set()  # the topics asked for that we may not describe
        self._connections: dict[Address, asyncio.Task[Any]] = {}
        self._first, self._controller = self.bootstrap[0], -1

    async def open(self) -> None:
        """The first bootstrap server to answer is asked all that any broker can answer."""

        async def greet(address: Address) -> tuple[Address, Any]:
            return address, await self.ask(MetadataRequest([]), address)

        greetings = [asyncio.create_task(greet(address)) for address in self.bootstrap]
        failures: list[Exception] = []
        try:
            for greeting in asyncio.as_completed(greetings):
                try:
                    self._first, metadata = await greeting
                except AWAY as error:
                    failures.append(error)
                    continue
                self.brokers = {n: Address(host, port) for n, host, port, *_ in metadata.brokers}
                self._controller = metadata.controller_id
                return
        finally:
            await _cancel(greetings)
        if all(isinstance(error, TimeoutError) for error in failures):
            raise TimeoutError
        client = AIOKafkaAdminClient(
            bootstrap_servers=list(map(str, self.bootstrap)), **self._options
        )
        await raise_if_misconfigured(client)
        raise KafkaConnectionError(f"Unable to bootstrap from {client._client.hosts}")

    async def close(self) -> None:
        for connection in await _cancel(self._connections.values()):
            if not isinstance(connection, BaseException):
                connection.close()

    async def ask(self, request: Any, address: Address | None = None) -> Any:
        connection = await self._connection(address or self._first)
        try:
            return await connection.send(request)
        except NotImplementedError as error:
            raise IncompatibleBrokerVersion(str(error)) from None

    async def ask_all(self, request: Any) -> dict[int, Any]:
        """Of the live brokers that answer."""
        answers = {}

        async def ask(number: int) -> None:
            with suppress(*AWAY):
                answers[number] = await self.ask(request, self.brokers[number])

        await asyncio.gather(*map(ask, self.brokers))
        return answers

    async def change(self, request: Any) -> Any:
        """With ZooKeeper only the controller takes a change. With KRaft any broker does."""
        controller = self.brokers.get(self._controller)
        answers = controller is not None and await self.answers(controller)
        return await self.ask(request, controller if answers else None)

    async def answers(self, address: Address) -> bool:
        with suppress(*AWAY):
            await self._connection(address)
            return True
        return False

    async def versions(self) -> dict[int, tuple[int, int]]:
        """The oldest and newest of each kind of request."""
        return dict((await self._connection(self._first))._versions)

    async def fenced(self) -> dict[int, Address]:
        """The brokers that are registered but down. Before 4.0, Kafka does not tell."""
        with suppress(KafkaError):
            brokers = (await self.ask(RegisteredBrokers(False, 1, True, {}))).brokers
            return {n: Address(host, port) for n, host, port, _, is_down, _ in brokers if is_down}
        return {}

    async def placements(self, names: Collection[str] | None) -> dict[str, Topic]:
        """Those that exist, without their settings. Asking creates none."""
        metadata = await self.ask(MetadataRequest(None if names is None else list(names), False))
        denied = TopicAuthorizationFailedError.errno
        self.hidden |= {name for code, name, *_ in metadata.topics if code == denied}
        return topics_in(metadata)

    async def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Those that exist, in the order given."""
        found = await self.placements(names)
        for name, entries in (await self._configs(TOPIC, found)).items():
            if isinstance(entries, str):
                found[name].unreadable = entries
            else:
                found[name].config = {key: value for key, value, *_ in entries if value is not None}
                found[name].own = {entry[0] for entry in entries if entry[3] == _SET_ON_THE_TOPIC}
        return {name: found[name] for name in names if name in found}

    async def defaults(self) -> dict[str, str] | None:
        """One broker's settings, or None if we may not read them."""
        for number, address in sorted(self.brokers.items(), key=lambda one: one[1] != self._first):
            with suppress(*AWAY):
                (entries,) = (await self._configs(BROKER, [str(number)], address)).values()
                return None if isinstance(entries, str) else {e[0]: e[1] for e in entries if e[1]}
        return None

    async def ends(self, broker: int, topics: Iterable[Topic]) -> dict[tuple[str, int], int]:
        """The end offsets of the partitions that this broker leads."""
        wanted = [
            (topic.name, [(one.number, -1) for one in topic.partitions if one.leader == broker])
            for topic in topics
        ]
        answer = await self.ask(OffsetRequest(-1, 0, wanted), self.brokers[broker])
        return {
            (name, number): offset
            for name, partitions in answer.topics
            for number, code, _, offset in partitions
            if not code
        }

    async def _configs(
        self, kind: int, names: Collection[str], address: Address | None = None
    ) -> dict[str, list[Any] | str]:
        """Each one's entries, or why there are none."""
        request = DescribeConfigsRequest([(kind, name, None) for name in names])
        try:
            resources = (await self.ask(request, address)).resources if names else []
        except IncompatibleBrokerVersion as error:
            return dict.fromkeys(names, str(error))
        return {
            name: str(for_code(code)(message)) if code else entries
            for code, message, _, name, entries in resources
        }

    async def _connection(self, address: Address) -> Any:
        known = self._connections.get(address)
        was_made = known is not None and known.done() and not known.exception()
        if known is None or (was_made and not known.result().connected()):
            limit = round(self.seconds * 1000)
            opening = create_conn(*address, request_timeout_ms=limit, **self._options)
            self._connections[address] = asyncio.create_task(opening)
        return await asyncio.shield(self._connections[address])


def topics_in(metadata: Any) -> dict[str, Topic]:
    return {
        name: Topic(name, sorted(Partition(*one[1:5]) for one in partitions))
        for _, name, _, partitions in metadata.topics
        if partitions
    }


async def _cancel(tasks: Collection[asyncio.Task[Any]]) -> list[Any]:
    for task in tasks:
        task.cancel()
    return await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def cluster_of(settings: Settings, seconds: float = 15) -> AsyncIterator[Cluster]:
    """`seconds` is how long a broker may take over one answer."""
    cluster = Cluster(settings, seconds)
    try:
        async with kafka_errors():
            await cluster.open()
            yield cluster
    finally:
        await cluster.close()
