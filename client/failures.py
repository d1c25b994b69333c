"""An exception as the `error` of a `step-failed`. Libraries are known by shape, not imported."""

import errno
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from habitus.schemas.envelope import Json

_LONGEST_MESSAGE = 2000
_LONGEST_WAIT_MS = 1e15
_DEEPEST_CAUSE = 8
_STATUS_PATHS = ("status_code", "status", "code", "response.status_code", "response.status")
_GRPC = {"RESOURCE_EXHAUSTED": "429", "UNAVAILABLE": "503", "DEADLINE_EXCEEDED": "TIMEOUT"}
_AWS_THROTTLING = ("Throttl", "TooManyRequests", "RequestLimitExceeded", "SlowDown")


def describe_failure(
    error: BaseException, code: str | None = None, *, is_write: bool = False
) -> Json:
    """Never raises, whatever the exception's own properties do."""
    chain = list(_causes(error))
    found: Json = {"code": code or _code(chain)}
    with suppress(Exception):
        found["message"] = str(error)[:_LONGEST_MESSAGE]
    waits = (wait for cause in chain if (wait := _retry_after_ms(cause)) is not None)
    if (wait := next(waits, None)) is not None:
        found["retry_after_ms"] = wait
    return found


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Only `raise ... from` is followed: an error met while handling a 429 is not a 429."""
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            return
        yield error
        error = error.__cause__


def _code(chain: list[BaseException]) -> str:
    for read in (_service_code, _network_code):
        for error in chain:
            with suppress(Exception):
                if code := read(error):
                    return code
    return type(chain[0]).__name__


def _service_code(error: BaseException) -> str | None:
    if isinstance(aws := _at(error, "response.Error.Code"), str):
        if any(word in aws for word in _AWS_THROTTLING):
            return "429"
        return "503" if _at(error, "response.ResponseMetadata.HTTPStatusCode") == 503 else aws
    for path in _STATUS_PATHS:
        if isinstance(status := _at(error, path), int) and 400 <= status <= 599:
            return str(int(status))
    if any(kind.__name__ == "RpcError" for kind in type(error).__mro__):
        name: str = _at(error, "code")().name
        return _GRPC.get(name, name)
    return None


def _network_code(error: BaseException) -> str | None:
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in names:
        return "TIMEOUT"
    if "ConnectionError" in names or "ConnectError" in names or "NetworkError" in names:
        return "CONNECTION"
    if isinstance(reason := _at(error, "reason"), OSError):  # urllib wraps without a cause
        return _network_code(reason)
    return errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else None


def _retry_after_ms(error: BaseException) -> int | None:
    headers = _headers(error)
    for value, unit in (
        (headers.get("retry-after-ms"), 1),
        (headers.get("retry-after"), 1000),
        (_at(error, "retry_after"), 1000),
    ):
        with suppress(TypeError, ValueError, OverflowError):
            return math.ceil(min(max(_number_or_date(value) * unit, 0), _LONGEST_WAIT_MS))
    return None


def _number_or_date(value: Any) -> float:
    try:
        return float(value)
    except ValueError:
        date = parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()


def _headers(error: BaseException) -> dict[str, Any]:
    for path in ("response.headers", "headers", "response.ResponseMetadata.HTTPHeaders"):
        with suppress(Exception):
            return {name.lower(): value for name, value in _at(error, path).items()}
    return {}


def _at(value: Any, path: str) -> Any:
    try:
        for name in path.split("."):
            value = value[name] if isinstance(value, dict) else getattr(value, name)
    except Exception:
        return None
    return value
