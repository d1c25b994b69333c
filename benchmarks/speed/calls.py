"""`POST /v1/decide` at a steady rate, whether or not earlier calls have been answered."""

import math
import re
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import urlsplit

import orjson
import psutil

from benchmarks.speed.check import BenchmarkError, check_commands, check_echoes
from benchmarks.speed.contestants import spawn
from benchmarks.speed.drain import Figures
from benchmarks.speed.latency import percentiles, sleep_until
from benchmarks.speed.load import Traffic
from benchmarks.speed.meter import cpu_seconds, peak_megabytes
from habitus.schemas.envelope import Json
from tests.support.deployment import Deployment, eventually

RATE = 200
_CONNECTIONS = 20


class Server(NamedTuple):
    port: int
    process: psutil.Process
    decides: bool


def start_ours(deployment: Deployment) -> Server:
    process = deployment.start_api(HABITUS_CLOCK_ENABLED="true")
    return Server(urlsplit(process.url).port, psutil.Process(process.pid), decides=True)


def start_bare(deployment: Deployment) -> Server:
    """It writes to the same topics as ours."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings, log = deployment.settings, deployment.folder / "bare-handler.log"
    arguments = [str(port), settings.kafka, settings.redis_url, settings.topic_prefix]
    process = spawn(sys.executable, "bare_handler.py", arguments, deployment, log)
    eventually(lambda: process.poll() is not None or _is_open(port))
    if process.poll() is not None:
        raise BenchmarkError(f"the bare handler did not start:\n{log.read_text()}")
    return Server(port, psutil.Process(process.pid), decides=False)


def is_quick(event: Json) -> bool:
    """The stream takes approvals, and failures that are counted or may have had their effect."""
    action = event["step"]["action"]
    if event["type"] == "step-failed":
        return action != "write" and event["error"]["code"] in ("400", "429")
    return action != "approve"


def call_latency(
    server: Server, events: list[Json], traffic: Traffic, rate: float = RATE
) -> Figures:
    """From when a call was due until its answer is read. `events` are step events of `traffic`."""
    requests = [_request(orjson.dumps(event)) for event in events]
    start, cpu = time.perf_counter() + 0.2, cpu_seconds(server.process)

    def call_in_turn(first: int) -> list[tuple[float, bytes]]:
        done = []
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            for number in range(first, len(requests), _CONNECTIONS):
                sleep_until(due := start + number / rate)
                connection.sendall(requests[number])
                body = _response(connection)
                done.append((time.perf_counter() - due, body))
        return done

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        calls = [call for done in pool.map(call_in_turn, range(_CONNECTIONS)) for call in done]
    cpu = cpu_seconds(server.process) - cpu
    answers = [orjson.loads(body) for _, body in calls]
    if server.decides:
        check_commands({e["id"]: traffic.expected[e["id"]][:1] for e in events}, answers)
    else:
        check_echoes(events, answers)
    return {
        **percentiles([seconds for seconds, _ in calls]),
        "server_cpu_us": cpu / len(calls) * 1e6,
        "peak_mb": peak_megabytes(server.process),
    }


def warm_up(server: Server, history: Traffic) -> Figures:
    """Returns the figures of each user's first call. The other quick steps follow at full speed."""
    steps = [event for event in history.events if "step" in event and is_quick(event)]
    firsts = {event["user_id"]: event for event in reversed(steps)}
    cold = call_latency(server, list(firsts.values()), history)
    call_latency(server, [e for e in steps if e is not firsts[e["user_id"]]], history, math.inf)
    return cold


def _request(body: bytes) -> bytes:
    head = b"POST /v1/decide HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


def _response(connection: socket.socket) -> bytes:
    """An HTTP library would add its own time to both sides, and so shrink their ratio."""
    received = b""
    while more := connection.recv(65536):
        head, ended, body = (received := received + more).partition(b"\r\n\r\n")
        if ended and len(body) >= int(re.findall(rb"content-length: (\d+)", head)[0]):
            if not head.startswith(b"HTTP/1.1 200"):
                raise BenchmarkError(f"/v1/decide refused a call: {body.decode()}")
            return body
    raise BenchmarkError("the server closed a connection")


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
