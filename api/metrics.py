"""What this server counts of its own requests."""

import time
from functools import cache
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
_METHODS = frozenset(HTTPMethod.__members__)

_requests = Counter(
    "habitus_http_requests",
    "Requests answered, by the route's template.",
    ["method", "route", "status"],
    registry=REGISTRY,
)
_seconds = Histogram(
    "habitus_http_request_seconds",
    "From a request until its response begins.",
    ["route"],
    buckets=(0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30),
    registry=REGISTRY,
)
_decided = Counter(
    "habitus_decide", "Answers of /v1/decide, by where they came from.", ["path"], registry=REGISTRY
)
decided_from = {path: _decided.labels(path) for path in ("mirror", "stream", "repeat")}
_wrong = Counter(
    "habitus_wrong_keys",
    "Keys and console sessions that were unknown, expired or revoked.",
    ["outcome"],
    registry=REGISTRY,
)
wrong_keys = {outcome: _wrong.labels(outcome) for outcome in ("refused", "throttled")}


@cache
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(method, route, status), _seconds.labels(route)


class Measure:
    """A path may hold a user's id, so a request is counted under its route's template."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, answered = time.perf_counter(), False

        async def watch(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                _count(scope, message["status"], began)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        except Exception:
            if not answered:  # the handler that answers 500 stands outside all middleware
                _count(scope, 500, began)
            raise


def _count(scope: Scope, status: int, began: float) -> None:
    method = scope["method"] if scope["method"] in _METHODS else "other"
    requests, seconds = _series(method, getattr(scope.get("route"), "path", "none"), status)
    requests.inc()
    seconds.observe(time.perf_counter() - began)
