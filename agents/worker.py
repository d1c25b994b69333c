"""The worker process: checks what it stands on, runs the agents, and hands over on a signal."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import structlog

from habitus.agents.app import add_agents
from habitus.drivers.stack import monitoring, periodic
from habitus.drivers.stack.alarms import Alarms
from habitus.drivers.stack.backend import StackBackend
from habitus.drivers.stack.failover import Failover
from habitus.drivers.stack.monitoring import Health, monitor
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.drivers.stack.runner import Runner
from habitus.drivers.stack.watchdog import Watchdog
from habitus.engine.dispatch import EngineConfig
from habitus.engine.recorded import policy_with, recorded_settings
from habitus.engine.topics import Topics
from habitus.schemas.errors import Misconfigured, Unavailable
from habitus.schemas.settings import Settings, ports_in
from habitus.service import background
from habitus.storage.postgres.journal import Journal
from habitus.storage.postgres.state import PostgresSource, Store
from habitus.streams.admin import Layout, check_layout, check_topics
from habitus.streams.backlog import Backlog
from habitus.streams.consumer import LaneConsumer
from habitus.streams.faust_app import App
from habitus.streams.lane_clients import LaneClients
from habitus.streams.merges import MergeLog

log = structlog.get_logger()
T = TypeVar("T")
_HAND_OVER_SECONDS = 10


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
        layout = await _once_answered(partial(self._check_services, store))
        self._spawn(stack, monitoring.share_counts(backend.counters))

        configure = partial(self._configure, store, layout.partitions)
        config, journal = await _once_answered(configure)
        outbox, merges = Outbox(settings, journal, rule_cache), MergeLog(settings)
        stack.push_async_callback(outbox.close)
        stack.push_async_callback(merges.close)
        alarms = Alarms() if settings.clock_enabled else None
        source, failover = PostgresSource(store.database), Failover(merges, store)
        runner = Runner(config, source, journal, outbox, configure, alarms, failover)
        clients = LaneClients(settings, outbox.close, merges.close)
        app = await self._run_agents(stack, runner, clients, store)

        if alarms is not None:
            self._run_clock(stack, runner, alarms, outbox)
        if layout.retention_ms is not None:
            forget = partial(periodic.forget_old_records, runner, journal, layout.retention_ms)
            self._spawn(stack, periodic.every(60, forget))
        beside = await stack.enter_async_context(StackBackend(settings))  # connections of its own
        for task in background.TASKS:
            self._spawn(stack, background.keep_running(task, beside))
        await app.lane_consumer.ready.wait()
        self._health.phase, self._health.lanes = "reading", lambda: len(runner.progress)
        self._on_ready()

    async def _run_agents(
        self, stack: AsyncExitStack, runner: Runner, clients: LaneClients, store: Store
    ) -> App:
        """With the checks that start them over when a lane stalls or Postgres goes back."""

        async def cure(cause: str) -> None:
            runner.abandon(cause)
            app.lane_consumer.start_over(cause)
            await store.database.close()

        settings, backlog = self._settings, Backlog(self._settings)
        stack.push_async_callback(backlog.close)
        stack.push_async_callback(clients.close)
        watchdog = Watchdog(settings, runner, backlog, cure)
        self._health.stall = watchdog.stall
        app = App(settings, LaneConsumer(settings, clients, runner, watchdog), self._halt)
        add_agents(app, runner, self._halt)
        stack.push_async_callback(self._hand_over, app, runner)
        await app.start()
        self._spawn(stack, periodic.every(1, runner.notice_lost_writes))
        self._spawn(stack, periodic.every(1, watchdog.look))
        return app

    def _run_clock(
        self, stack: AsyncExitStack, runner: Runner, alarms: Alarms, outbox: Outbox
    ) -> None:
        tick = partial(periodic.tick, runner, outbox, self._topics)
        self._spawn(stack, periodic.every(self._settings.tick_seconds, tick))
        self._spawn(stack, periodic.every(0, partial(periodic.ring, alarms, outbox, self._topics)))

    async def _configure(self, store: Store, partitions: int) -> tuple[EngineConfig, Journal]:
        settings = self._settings
        policy = policy_with(settings, (await store.read_installation()).hash_key)
        config = EngineConfig(
            policy, self._topics, partitions, settings.clock_enabled, settings.cache_rows
        )
        return config, Journal(store.database, recorded_settings(settings, policy))

    async def _check_services(self, store: Store) -> Layout:
        installed, layout = await store.installation(), await check_topics(self._settings)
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


async def _once_answered(ask: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await ask()
        except Misconfigured:
            raise
        except Unavailable as error:
            log.warning("waiting", cause=str(error))
            await asyncio.sleep(2)
