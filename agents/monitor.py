"""A worker's /metrics, /healthz and /readyz. A thread serves them, so a stuck worker can say so."""

import errno
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import orjson
import structlog
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily

from habitus.agents.health import Health
from habitus.agents.metrics import tally
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.tally import Snapshot, as_metrics

log = structlog.get_logger()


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
