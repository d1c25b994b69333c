"""How a worker is watched: liveness, readiness, metrics, and the port that serves them."""

import asyncio
import errno
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Literal

import orjson
import structlog
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily

from habitus.drivers.stack.watchdog import Stall
from habitus.engine.metrics import Snapshot, as_metrics, tally
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.settings import Settings
from habitus.service.readiness import States, ask_services, faults, readiness
from habitus.storage.postgres.state import Store
from habitus.storage.redis.counters import Counters
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.probe import Pinger

_SETTLE_SECONDS = 5  # longer than a round of failing, waiting and trying again
log = structlog.get_logger()
_SHARE_SECONDS, _ASK_SECONDS = 1, 2


class Health:
    """A restart cures a worker that is stuck. It does nothing for one that waits for a service."""

    def __init__(self, stuck_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.phase: Literal["starting", "reading", "leaving"] = "starting"
        self.states: States = {}
        self.lanes: Callable[[], int] = lambda: 0
        self.stall: Callable[[], Stall | None] = lambda: None
        self._stuck_seconds, self._clock = stuck_seconds, clock
        self._noted_at = self._moved_at = self._away_at = clock()
        self._polls = self._restarts = 0.0
        self._unsettled_until = clock()

    def note(self, states: States, polls: float, restarts: float) -> None:
        """The event loop calls this every few seconds, with the consumer's counts so far."""
        self._noted_at = self._clock()
        if faults(states):
            self._away_at = self._noted_at
        if polls != self._polls or faults(states):
            self._moved_at = self._noted_at
        if restarts != self._restarts:
            self._unsettled_until = self._noted_at + _SETTLE_SECONDS
        self.states, self._polls, self._restarts = states, polls, restarts

    def liveness(self) -> dict[str, str]:
        if (silent := self._clock() - self._noted_at) > self._stuck_seconds:
            raise Unavailable(f"the event loop has not turned for {silent:.0f} s")
        if (still := self._noted_at - self._moved_at) > self._stuck_seconds:
            raise Unavailable(f"no fetch for {still:.0f} s, though Kafka and Postgres answer")
        stall = self.stall()
        if stall and self._clock() - max(stall.since, self._away_at) >= stall.patience:
            raise Unavailable(stall.reason)
        return {"status": "ok"}

    def readiness(self) -> dict[str, str]:
        self.liveness()
        answer = readiness(self.states) if self.states else {}
        if self.phase != "reading" or not answer:
            raise Unavailable(
                f"the worker is {'leaving' if self.phase == 'leaving' else 'starting'}"
            )
        if stall := self.stall():
            raise Unavailable(stall.reason)
        if self._clock() < self._unsettled_until:  # as when Postgres answers, but takes no writes
            raise Unavailable("the worker has just had to start over; its log says why")
        return answer


@contextmanager
def monitor(host: str, ports: range, health: Health) -> Iterator[int]:
    """Serves on the first of the ports that is free, and gives its number."""
    with _listen(host, ports) as server:
        server.health = health
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        port = server.server_address[1]
        log.info("serving metrics and probes", host=host, port=port)
        try:
            yield port
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    health: Health

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.warning("a probe got no answer", exc_info=True)

    def metrics(self) -> bytes:
        up = GaugeMetricFamily(
            "habitus_worker_service_up", "Whether it answers this worker.", labels=["service"]
        )
        for service, state in self.health.states.items():
            up.add_metric([service], state == "ok")
        lanes = GaugeMetricFamily(
            "habitus_worker_lanes", "Lanes that it owns.", self.health.lanes()
        )
        counts = as_metrics(tally.copy(), "habitus_worker_")
        process = ProcessCollector(registry=None).collect()
        return generate_latest(Snapshot([up, lanes, *counts, *process]))


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path, health = self.path.partition("?")[0], self.server.health
        if path == "/metrics":
            self._answer(200, CONTENT_TYPE_PLAIN_0_0_4, self.server.metrics())
        elif probe := {"/healthz": health.liveness, "/readyz": health.readiness}.get(path):
            try:
                self._answer(200, "application/json", orjson.dumps(probe()))
            except Unavailable as error:
                self._problem(503, str(error))
        else:
            self._problem(404, "a worker serves /metrics, /healthz and /readyz")

    def log_message(self, format: str, *args: Any) -> None:
        """It would write a line of plain text for each probe."""

    def _problem(self, status: int, detail: str) -> None:
        title = HTTPStatus(status).phrase
        body = {"type": "about:blank", "title": title, "status": status, "detail": detail}
        self._answer(status, "application/problem+json", orjson.dumps(body))

    def _answer(self, status: int, media_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _listen(host: str, ports: range) -> _Server:
    for port in ports:
        try:
            return _Server(host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise HabitusError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    raise HabitusError(
        "HABITUS_WORKER_PORT: in use; give each worker its own, or all a range such as 4110-4119"
    )


async def share_counts(counters: Counters) -> None:
    """Until it is cancelled, and then once more. What Redis misses, it gets later."""
    while True:
        try:
            await asyncio.sleep(_SHARE_SECONDS)
        finally:
            with suppress(HabitusError):  # counting is no reason to stop a worker
                await counters.add({key: n for key, n in tally.items() if key != "polls"})


async def watch_services(
    settings: Settings, store: Store, rule_cache: RuleCache, health: Health
) -> None:
    kafka = Pinger(settings)
    try:
        while True:
            states = await ask_services(
                kafka=kafka.ping(), postgres=store.ping(), redis=rule_cache.ping()
            )
            restarts = sum(n for key, n in tally.items() if key.startswith("restarts "))
            health.note(states, tally["polls"], restarts)
            await asyncio.sleep(_ASK_SECONDS)
    finally:
        await kafka.close()
