"""The worker process: checks what it stands on, runs the agents, and hands over on a signal."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import structlog

from habitus.agents.app import add_agents
from habitus.drivers.stack import monitoring, periodic
from habitus.drivers.stack.alarms import Alarms
from habitus.drivers.stack.backend import StackBackend
from habitus.drivers.stack.failover import Failover
from habitus.drivers.stack.monitoring import Health, monitor
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.drivers.stack.runner import Runner
from habitus.engine import metrics
from habitus.engine.dispatch import EngineConfig
from habitus.engine.recorded import policy_with, recorded_settings
from habitus.engine.topics import Topics
from habitus.schemas.errors import Misconfigured, Unavailable
from habitus.schemas.settings import Settings, ports_in
from habitus.service import background
from habitus.storage.postgres.journal import Journal
from habitus.storage.postgres.state import PostgresSource, Store
from habitus.streams.admin import Layout, check_layout, check_topics
from habitus.streams.clients import kafka_errors, new_consumer, running
from habitus.streams.consumer import LaneConsumer
from habitus.streams.faust_app import App
from habitus.streams.merges import MergeLog
from habitus.streams.reader import partitions_of

log = structlog.get_logger()
_HAND_OVER_SECONDS = 10
_FETCH_BYTES, _USUAL_RECORD_BYTES = 256 * 1024, 430  # a backlog fills a fetch for every partition


class Worker:
    def __init__(self, settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
        self._settings, self._on_ready = settings, on_ready
        self._topics = Topics(settings.topic_prefix)
        self._stopping = asyncio.Event()
        self._failure: BaseException | None = None
        self._health = Health(settings.stuck_seconds)

    async def run(self) -> None:
        """Until SIGTERM or SIGINT. It waits for a service that is away, but not for a wrong one."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        async with AsyncExitStack() as stack:
            self._spawn(stack, self._start(stack))
            await self._stopping.wait()
            self._health.phase = "leaving"
        if self._failure is not None:
            raise self._failure

    def _halt(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping.set()

    def _spawn(self, stack: AsyncExitStack, work: Coroutine[Any, Any, Any]) -> None:
        def watch(task: asyncio.Task[Any]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._halt(error)

        async def cancel() -> None:
            task.cancel()
            await asyncio.wait([task], timeout=_HAND_OVER_SECONDS)

        task = asyncio.create_task(work)
        task.add_done_callback(watch)
        stack.push_async_callback(cancel)

    async def _start(self, stack: AsyncExitStack) -> None:
        settings, backend = self._settings, StackBackend(self._settings)
        await stack.enter_async_context(backend)
        store, rule_cache = backend.store, backend.rule_cache
        if settings.worker_port is not None:
            ports = ports_in(settings.worker_port)
            stack.enter_context(monitor(settings.worker_host, ports, self._health))
            self._spawn(stack, monitoring.watch_services(settings, store, rule_cache, self._health))
        layout = await self._wait_for_services(store)
        self._spawn(stack, monitoring.share_counts(backend.counters))

        configure = partial(self._configure, store, layout.partitions)
        config, journal = await configure()
        outbox = Outbox(settings, journal, rule_cache)
        stack.push_async_callback(outbox.close)
        alarms = Alarms() if settings.clock_enabled else None
        merges = MergeLog(settings)
        stack.push_async_callback(merges.close)
        failover = Failover(merges, store)
        source = PostgresSource(store.database)
        runner = Runner(config, source, journal, outbox, configure, alarms, failover)

        # End offsets are asked on a connection of their own, where no fetch is waiting. They must
        # count what lies behind an open transaction, or that topic would look idle.
        probe = new_consumer(settings, isolation_level="read_uncommitted")
        reader = new_consumer(
            settings,
            auto_offset_reset="none",
            max_partition_fetch_bytes=max(
                _FETCH_BYTES, settings.batch_records * _USUAL_RECORD_BYTES
            ),
        )
        for client in (probe, reader):
            await stack.enter_async_context(running(client))
        async with kafka_errors(15):  # so that a take-over need not first learn the topics
            await partitions_of(probe, self._topics.consumed)
        app = App(settings, LaneConsumer(settings, reader, probe, runner, metrics), self._halt)
        add_agents(app, runner, self._halt)
        stack.push_async_callback(self._hand_over, app, runner)
        await app.start()

        self._spawn(stack, periodic.every(2, outbox.catch_up_redis))
        self._spawn(stack, periodic.every(1, runner.notice_lost_writes))
        if alarms is not None:
            tick = partial(periodic.tick, runner, outbox, self._topics)
            self._spawn(stack, periodic.every(settings.tick_seconds, tick))
            ring = partial(periodic.ring, alarms, outbox, self._topics)
            self._spawn(stack, periodic.every(0, ring))
        if layout.retention_ms is not None:
            forget = partial(periodic.forget_old_records, runner, journal, layout.retention_ms)
            self._spawn(stack, periodic.every(60, forget))
        beside = await stack.enter_async_context(StackBackend(settings))  # connections of its own
        for task in background.TASKS:
            self._spawn(stack, background.keep_running(task, beside))
        await app.lane_consumer.ready.wait()
        self._health.phase, self._health.lanes = "reading", lambda: len(runner.progress)
        self._on_ready()

    async def _configure(self, store: Store, partitions: int) -> tuple[EngineConfig, Journal]:
        settings = self._settings
        policy = policy_with(settings, (await store.read_installation()).hash_key)
        config = EngineConfig(
            policy, self._topics, partitions, settings.clock_enabled, settings.cache_rows
        )
        return config, Journal(store.database, recorded_settings(settings, policy))

    async def _wait_for_services(self, store: Store) -> Layout:
        while True:
            try:
                installed, layout = await store.installation(), await check_topics(self._settings)
                break
            except Misconfigured:
                raise
            except Unavailable as error:
                log.warning("waiting", cause=str(error))
                await asyncio.sleep(2)
        check_layout(layout, installed.partitions)
        return layout

    async def _hand_over(self, app: App, runner: Runner) -> None:
        """Finish the batch in hand, and then leave the group, so that others take over at once."""
        app.consumer.stop_flow()
        app.lane_consumer.assign([])
        with suppress(TimeoutError):
            async with asyncio.timeout(_HAND_OVER_SECONDS):
                await runner.finish()
                log.info("leaving")
        await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=_HAND_OVER_SECONDS)
