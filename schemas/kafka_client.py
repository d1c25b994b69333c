"""Every override of aiokafka's network layer, so that no client waits for one broker that hangs.

Stock aiokafka waits 40 s for each request and each new connection, opens one connection at a time,
and asks one broker at a time for metadata. A shorter time-out would not do: some requests rightly
take long. Here:

- What any broker can answer is also asked of the next one, if the first is slow.
- While a request is overdue, the metadata are refreshed. Once Kafka has given up that broker, its
  connections are dropped, and aiokafka sends their requests to the new leaders.
- A connection on which nothing moves is dropped too, and that kind of request is given twice
  as long on the next one.
- An idle connection is tried now and then. Or an event would meet the silent ones one after
  another, in each client on its way, and wait for each.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import CloseReason
from aiokafka.errors import KafkaConnectionError, KafkaError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.structs import BrokerMetadata

log = logging.getLogger("aiokafka.habitus")
T = TypeVar("T")
Line = tuple[int | str, int]  # a broker, and which of the connections to it

_SPARE = max(ConnectionGroup) + 1  # for metadata, when the usual connection is busy
_HEAD_START_SECONDS = 0.3
# Time is counted in looks, so that a pause of our own process is not held against a broker.
_LOOK_SECONDS, _OVERDUE_SECONDS, _CONNECT_SECONDS, _CLOSE_SECONDS = 0.5, 1, 10, 1
_IDLE_SECONDS = 2
# By Kafka's API key. Only what is safe to send again; the rest has aiokafka's time-out.
_SILENT_SECONDS = {
    **dict.fromkeys((0, 1, 2, 3, 22), 4),  # Produce, Fetch, ListOffsets, Metadata, InitProducerId
    **dict.fromkeys((8, 9, 10, 12, 13, 15), 4),  # a group's offsets, coordinator and members
    **dict.fromkeys((11, 14), 12),  # JoinGroup and SyncGroup wait for the other members
}


def watched(owner: T) -> T:
    """Give it a producer, consumer or admin client that has not been started."""
    client = network_of(owner)
    if not isinstance(client, _Client):
        client.__class__ = _Client  # aiokafka makes it, and has no way to pass another
        client.set_up()
    if type(owner) is AIOKafkaAdminClient:
        owner.__class__ = _Admin
    return owner


def network_of(owner: Any) -> Any:
    return getattr(owner, "client", None) or owner._client


@dataclass(slots=True)
class _Wait:
    """What a line is waiting for, and for how long that has not changed."""

    state: object
    seconds: float = 0


class _Client(AIOKafkaClient):  # type: ignore[misc]
    _conns: dict[Line, Any]
    _sync_task: asyncio.Task[None] | None
    _get_conn_lock = nullcontext()  # `_connecting` does its job, for each line by itself

    def set_up(self) -> None:
        self._connecting: dict[Line, asyncio.Task[Any]] = {}
        self._waits: dict[Line, _Wait] = {}
        self._drops: dict[tuple[Line, int | None], int] = {}  # in a row, by API key or None
        self._trials: set[asyncio.Task[Any]] = set()
        self._watching: asyncio.Task[None] | None = None
        self._is_closed = False
        self._addresses = self.cluster._bootstrap_brokers = {
            f"{host}:{port}": BrokerMetadata(f"{host}:{port}", host, port, None)
            for host, port, _ in self.hosts
        }

    async def bootstrap(self) -> None:
        self._watching = self._watching or asyncio.create_task(self._watch())
        if (metadata := await self._ask_any(MetadataRequest([]))) is None:
            raise KafkaConnectionError(f"Unable to bootstrap from {self.hosts}")
        self.cluster.update_metadata(metadata)
        if len(metadata.brokers) > 1:  # so that `get_random_node` knows of one that answers
            await self._ask_any(MetadataRequest([]))
        if self._sync_task is None:
            self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def close(self) -> None:
        self._is_closed = True
        for task in (self._watching, *self._connecting.values(), *self._trials):
            if task is not None:
                task.cancel()
        if self._md_update_fut is not None and not self._md_update_fut.done():
            self._md_update_fut.set_result(False)
        connections, self._conns = self._conns, {}
        transports = {c._closed_fut: c._writer.transport for c in connections.values() if c._writer}
        for connection in connections.values():
            connection.close(reason=CloseReason.SHUTDOWN)
        try:
            await super().close()
            if transports:  # a frozen broker takes no last bytes, and does not end its TLS
                await asyncio.wait(transports, timeout=_CLOSE_SECONDS)
        finally:
            for closed, transport in transports.items():
                if not closed.done():
                    transport.abort()

    def force_metadata_update(self) -> Any:
        if self._is_closed:
            return asyncio.ensure_future(asyncio.sleep(self._retry_backoff, False))
        return super().force_metadata_update()

    def get_random_node(self) -> Any:
        lines = [(broker.nodeId, ConnectionGroup.DEFAULT) for broker in self.cluster.brokers()]
        random.shuffle(lines)
        return min(lines, key=self._doubt)[0]

    async def send(self, node_id: Any, request: Any, *, group: int = 0) -> Any:
        response = await super().send(node_id, request, group=group)
        if self._drops:
            self._drops.pop(((node_id, group), request.API_KEY), None)
        # aiokafka would take a coordinator that has moved for a group with no offsets.
        if type(request) is OffsetFetchRequest and (code := getattr(response, "error_code", None)):
            raise for_code(code)()
        return response

    async def _get_conn(self, node_id: Any, *, group: int = 0, no_hint: bool = False) -> Any:
        line = node_id, group
        if (connection := self._open(line)) is not None:
            return connection
        if self._is_closed:
            raise KafkaError("the client is closed")
        if (task := self._connecting.get(line)) is None:
            connecting = super()._get_conn(node_id, group=group)
            task = self._connecting[line] = asyncio.create_task(connecting)
            task.add_done_callback(lambda _: self._connecting.pop(line))
        await asyncio.wait([task])
        if task.cancelled() or task.result() is None:
            return None
        self._drops.pop((line, None), None)
        return self._open(line)

    async def _metadata_update(self, cluster_metadata: Any, topics: Collection[str] | None) -> bool:
        # A topic that Kafka made on being asked for it would have the wrong settings.
        request = MetadataRequest(list(topics) if topics else None, allow_auto_topic_creation=False)
        if (metadata := await self._ask_any(request)) is None:
            log.error("No broker gives metadata")
            cluster_metadata.failed_update(None)
        if metadata is None or not metadata.brokers:
            return False
        cluster_metadata.update_metadata(metadata)
        return True

    async def _ask_any(self, request: Any) -> Any:
        """The first answer, or None. The bootstrap addresses come last: all others may be gone."""
        brokers = list(self.cluster._brokers)
        random.shuffle(brokers)
        lines: list[Line] = [(n, use) for use in (ConnectionGroup.DEFAULT, _SPARE) for n in brokers]
        lines.sort(key=lambda line: self._doubt(line)[0])
        addresses = [(address, ConnectionGroup.DEFAULT) for address in self._addresses]
        answer = await _first([partial(self._ask, line, request) for line in (*lines, *addresses)])
        for line in addresses:
            if (connection := self._open(line)) is not None and not connection._requests:
                connection.close(reason=CloseReason.SHUTDOWN)
        return answer

    async def _ask(self, line: Line, request: Any) -> Any:
        with suppress(KafkaError):
            return await self.send(line[0], request, group=line[1])

    def _open(self, line: Line) -> Any:
        connection = self._conns.get(line)
        return connection if connection is not None and connection.connected() else None

    def _doubt(self, line: Line) -> tuple[bool, bool]:
        """Whether it is overdue, and whether it is not open."""
        wait = self._waits.get(line)
        is_late = wait is not None and wait.seconds >= _OVERDUE_SECONDS
        return is_late or line in self._connecting, self._open(line) is None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            before, self._waits = self._waits, {}
            for line in {*self._conns, *self._connecting}:
                self._look_at(line, before.get(line))

    def _look_at(self, line: Line, wait: _Wait | None) -> None:
        state: object = None
        limit = api = None
        is_broker = line[0] not in self._addresses
        if (connection := self._open(line)) is None:
            state, limit = self._connecting.get(line), _CONNECT_SECONDS
        elif connection._requests:
            _, request, answer = connection._requests[0]
            unsent = connection._writer.transport.get_write_buffer_size()
            state = answer, unsent, len(connection._reader._buffer)
            limit = _SILENT_SECONDS.get(api := request.API_KEY)
        elif (
            is_broker
            and line[1] != _SPARE
            and monotonic() > connection._last_action + _IDLE_SECONDS
        ):
            self._try(line)
        if state is None:
            return
        if wait is None or wait.state != state:
            self._waits[line] = _Wait(state)
            return
        self._waits[line], wait.seconds = wait, wait.seconds + _LOOK_SECONDS
        if wait.seconds < _OVERDUE_SECONDS:
            return
        drops = self._drops.get((line, api), 0)
        if self.cluster.broker_metadata(line[0]) is None:
            self._drop(line, "Kafka has given it up")
        elif limit is not None and wait.seconds >= limit * 2**drops:
            self._drops[line, api] = drops + 1
            self._drop(line, f"silent for {wait.seconds:.0f} s")
            if is_broker and connection is not None:
                self._try(line)  # so that an idle client, too, learns what becomes of the broker
        if is_broker:
            self.force_metadata_update()

    def _try(self, line: Line) -> None:
        self._trials.add(trial := asyncio.create_task(self._ask(line, MetadataRequest([]))))
        trial.add_done_callback(self._trials.discard)

    def _drop(self, line: Line, cause: str) -> None:
        log.warning("Dropping a connection to broker %s: %s", line[0], cause)
        if (connection := self._open(line)) is None:
            self._connecting[line].cancel()
        else:
            connection._writer.transport.abort()
            connection.close(reason=CloseReason.CONNECTION_TIMEOUT)


async def _first(attempts: list[Callable[[], Awaitable[T | None]]]) -> T | None:
    """The first result but None. Each begins when the one before has failed or had its start."""
    running: set[asyncio.Future[T | None]] = set()
    try:
        while attempts or running:
            if attempts:
                running.add(asyncio.ensure_future(attempts.pop(0)()))
            seconds = _HEAD_START_SECONDS if attempts else None
            done, running = await asyncio.wait(
                running, timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                if (result := task.result()) is not None:
                    return result
        return None
    finally:
        for task in running:
            task.cancel()


class _Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """The stock one asks once, whichever broker it hits."""

    async def _send_to_controller(self, request: Any) -> Any:
        """A change is never sent twice. So a broker is sought that has just answered."""

        async def reach() -> Any:
            await self._client.force_metadata_update()
            if (controller := self._client.cluster.controller) is None:
                raise KafkaConnectionError("no controller is known")
            await self._client.send(controller.nodeId, MetadataRequest([]))
            return controller.nodeId

        return await self._client.send(await self._again(reach), request)

    async def describe_consumer_groups(self, *arguments: Any, **options: Any) -> Any:
        describe = partial(super().describe_consumer_groups, *arguments, **options)

        async def ask() -> Any:
            responses = await describe()
            for code, *_ in (group for response in responses for group in response.groups):
                if code and for_code(code).retriable:
                    raise for_code(code)()
            return responses

        return await self._again(ask)

    async def list_consumer_group_offsets(self, *arguments: Any, **options: Any) -> Any:
        ask = partial(super().list_consumer_group_offsets, *arguments, **options)
        return await self._again(ask)

    async def _again(self, ask: Callable[[], Awaitable[T]]) -> T:
        deadline = asyncio.get_running_loop().time() + self._request_timeout_ms / 1000
        while True:
            try:
                return await ask()
            except KafkaError as error:
                if not error.retriable or asyncio.get_running_loop().time() > deadline:
                    raise
            await asyncio.sleep(_HEAD_START_SECONDS)
