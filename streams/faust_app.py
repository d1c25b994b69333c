"""Every override of Faust's internals. Faust keeps the group, the rebalances and the agents.

Stock Faust costs most per message, acknowledges a message whose handler raised, and resumes from
Kafka's offsets. Here an agent gets one message a batch, and Postgres holds the offsets. Faust's
consumer only keeps the group, from its own thread: handing records across would cost two threads'
turns at the interpreter for each fetch.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, cast

import faust
import structlog
from aiokafka import AIOKafkaConsumer
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import ConsumerStoppedError, IllegalStateError, KafkaError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage, Message, TopicT

from habitus.engine.topics import Topics
from habitus.schemas.envelope import Side
from habitus.schemas.errors import Unavailable
from habitus.schemas.settings import Settings
from habitus.streams.clients import new_consumer, start, stop
from habitus.streams.consumer import Fetched, LaneConsumer, Offsets

log = structlog.get_logger("habitus.streams.consumer")
_LOOK_SECONDS = 2


class _Thread(driver.AIOKafkaConsumerThread):
    """Faust would crash if Kafka is away as it starts, and never replace a broken consumer."""

    _renewing: asyncio.Task[None] | None = None

    async def on_start(self) -> None:
        await self._connect()
        self._renewing = asyncio.create_task(self._renew_when_broken())
        self._renewing.add_done_callback(self._halt_if_failed)

    async def on_thread_stop(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()
        await super().on_thread_stop()

    def _halt_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.app.loop.call_soon_threadsafe(cast(App, self.app).halt, error)

    async def _connect(self) -> None:
        while not self.should_stop:
            try:
                self._consumer = await start(self._create_consumer(self.thread_loop))
                return
            except Unavailable as error:
                log.warning("waiting", cause=str(error))
                await asyncio.sleep(_LOOK_SECONDS)

    async def _renew_when_broken(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            broken = self._ensure_consumer()
            if (fault := _fault_of(broken._coordinator)) is not None:
                log.warning("waiting", cause=f"Kafka: joining the group anew after {fault}")
                topics = set(broken.subscription())
                await stop(broken)
                await self._connect()
                self._ensure_consumer().subscribe(topics, listener=self._rebalance_listener)

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        settings = cast(App, self.app).settings
        return new_consumer(
            settings,
            group_id=Topics(settings.topic_prefix).group,
            group_instance_id=settings.worker_id,
            # With equal partition counts, it gives partition n of every topic to one worker.
            partition_assignment_strategy=[RangePartitionAssignor],
            session_timeout_ms=round(settings.session_seconds * 1000),
            rebalance_timeout_ms=round(settings.session_seconds * 1000),
            heartbeat_interval_ms=1000,
        )


def _fault_of(coordinator: Any) -> str | None:
    """After an error that it did not expect, aiokafka sends no more heartbeats, or does not join
    until it is polled. Nobody polls during a rebalance."""
    tasks = (coordinator._coordination_task, coordinator._heartbeat_task)
    if coordinator._coordination_task.cancelled():
        return "its task was cancelled"
    errors = (task.exception() for task in tasks if task and task.done() and not task.cancelled())
    error = coordinator._pending_exception or next(filter(None, errors), None)
    return None if error is None else str(error)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    @property
    def _lane_consumer(self) -> LaneConsumer:
        return cast(App, self.app).lane_consumer

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.stop_flow()
        self._lane_consumer.assign([])
        await super().on_partitions_revoked(revoked)

    def resume_flow(self) -> None:
        self._lane_consumer.assign(self.assignment())
        super().resume_flow()

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        await self.can_resume_flow.wait()
        try:
            batches = await self._lane_consumer.next_batches(self)
        except Exception as error:
            cast(App, self.app).halt(error)
            self.stop_flow()
            return
        for batch in batches:
            yield self._as_message(batch)
        # A rebalance empties the agents' queues, and then these batches are never done.
        while not all(batch.done.done() for batch in batches):
            await asyncio.wait([batch.done for batch in batches], timeout=0.2)
            if batches[0].generation != self._lane_consumer.generation:
                return

    def _as_message(self, batch: Fetched) -> tuple[TP, Message]:
        lane = next(iter(batch.lanes))
        tp = TP(Topics(cast(App, self.app).settings.topic_prefix).inbox[lane.side], lane.partition)
        generation = self.app.consumer_generation_id
        value = cast(bytes, batch)
        return tp, ConsumerMessage(
            *tp, 0, 0.0, 1, [], None, value, None, 0, 0, tp, generation_id=generation
        )

    async def stay(self) -> None:
        async def poll_for_nothing(consumer: AIOKafkaConsumer) -> None:
            consumer.pause(*consumer.assignment())
            await consumer.getmany()

        with suppress(ConsumerStoppedError):  # its successor is on its way
            await self._in_thread(poll_for_nothing)

    async def report(self, offsets: Offsets) -> bool:
        try:
            await self._in_thread(lambda consumer: consumer.commit(offsets))
        except (KafkaError, ConsumerStoppedError):
            return False
        return True

    async def _in_thread(self, call: Any) -> Any:
        """Faust's own queue runs two calls at a time, and a slow commit would hold up others."""
        future = asyncio.run_coroutine_threadsafe(
            call(self._thread._ensure_consumer()), self._thread.thread_loop
        )
        try:
            return await asyncio.wrap_future(future)
        except AttributeError:  # no assignment, in the middle of a rebalance
            raise IllegalStateError("the group is rebalancing") from None

    # Faust's own seeking, acknowledging and committing.

    async def perform_seek(self) -> None:
        pass

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        return False

    def track_message(self, message: Message) -> None:
        pass

    def ack(self, message: Message) -> bool:
        return True

    def verify_event_path(self, now: float, tp: TP) -> None:
        pass


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(BootStrategy):
    enable_kafka_producer = False  # outputs leave through the outbox
    enable_web = False
    enable_sensors = False


class _Batches(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Message, **options: Any) -> Any:
        return message.value


class App(faust.App):
    BootStrategy = _Boot

    def __init__(
        self, settings: Settings, lane_consumer: LaneConsumer, halt: Callable[[BaseException], None]
    ) -> None:
        self.settings, self.lane_consumer, self.halt = settings, lane_consumer, halt
        super().__init__(
            Topics(settings.topic_prefix).group,
            broker=[f"kafka://{server.strip()}" for server in settings.address("kafka").split(",")],
            loop=asyncio.get_running_loop(),
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_recovery_delay=0,
            stream_wait_empty=False,
        )

    def batches(self, side: Side) -> TopicT:
        """A channel of `Fetched` values, from all the topics that this side reads."""
        return self.topic(*Topics(self.settings.topic_prefix).read_by[side], schema=_Batches())

    async def crash(self, reason: BaseException) -> None:
        """Faust would stop its services and leave the process standing."""
        self.halt(reason)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Only Faust's tables would use them."""
