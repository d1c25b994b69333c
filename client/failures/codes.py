"""The code of a failure, which rules match."""

import errno
import re
from contextlib import suppress

from habitus.client.failures.bodies import read_body
from habitus.client.failures.shapes import at, kinds, text
from habitus.client.failures.wrapping import Chain

_STATUS_PATHS = ("status_code", "status", "code", "response.status_code", "response.status")
_GRPC = {"RESOURCE_EXHAUSTED": "429", "UNAVAILABLE": "503", "DEADLINE_EXCEEDED": "TIMEOUT"}
# Services vary these, as in `KMSThrottlingException`, or Bedrock's `throttlingException`.
_AWS_THROTTLING_WORDS = re.compile("[Tt]hrottl|TooManyRequests|RequestLimitExceeded|SlowDown")
_AWS_THROTTLING_CODES = {
    "BandwidthLimitExceeded",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "TransactionInProgressException",
}
_IN_STREAM = {
    "insufficient_quota": "429",
    "overloaded_error": "529",
    "rate_limit_error": "429",
    "rate_limit_exceeded": "429",
    "server_is_overloaded": "503",
    "server_overloaded": "503",
}
DROPPED = {
    "aiohttp.ContentLengthError",
    "aiohttp.TransferEncodingError",
    "asyncio.IncompleteReadError",
    "botocore.ConnectionClosedError",
    "botocore.IncompleteReadError",
    "botocore.ResponseStreamingError",
    "http.IncompleteRead",
    "httpcore.RemoteProtocolError",
    "httpx.RemoteProtocolError",
    "requests.ChunkedEncodingError",
    "urllib3.ProtocolError",
}
# The first is a timeout by descent alone, and the others' `errno` is not the system's.
_NOT_CONNECTED = {"urllib3.NewConnectionError", "socket.gaierror", "ssl.SSLError"}


def code_of(chains: list[Chain]) -> str:
    """The code on which all the chains of one exception agree, or else its class's name."""
    codes = {_code_of_chain(chain) for chain in chains}
    return codes.pop() if len(codes) == 1 else type(chains[0][0]).__name__


def _code_of_chain(chain: Chain) -> str:
    for read in (service_code, _network_code):
        for error in chain:
            if code := read(error):
                return code
    leaves = (error for error in chain if not isinstance(error, BaseExceptionGroup))
    return type(next(leaves, chain[0])).__name__


def service_code(error: BaseException) -> str | None:
    """What the other side answered, if this very exception holds an answer."""
    if aws := aws_code(error):
        if aws in _AWS_THROTTLING_CODES or _AWS_THROTTLING_WORDS.search(aws):
            return "429"
        return "503" if at(error, "response.ResponseMetadata.HTTPStatusCode") == 503 else aws
    if kinds(error) & DROPPED:  # aiohttp's parser gives its own errors the `code` 400
        return None
    if status := _http_status(error):
        return status
    if name := grpc_status(error):
        return _GRPC.get(name, name)
    if "urllib3.ResponseError" in kinds(error):
        status_in_text = re.search(r"too many ([45]\d\d) error", text(error) or "")
        return status_in_text[1] if status_in_text else None
    if came_in_stream(error):
        return min((_IN_STREAM[c] for c in read_body(error).codes if c in _IN_STREAM), default=None)
    return None


def aws_code(error: BaseException) -> str | None:
    code = at(error, "response.Error.Code")
    return code if isinstance(code, str) else None


def grpc_status(error: BaseException) -> str | None:
    name = None
    if any(kind.__name__ == "RpcError" for kind in type(error).__mro__):
        with suppress(Exception):
            name = at(error, "code")().name
    elif at(error, "response.status_code") is None:  # google.api_core has one class for both
        name = at(error, "grpc_status_code.name")
    return name if isinstance(name, str) else None


def came_in_stream(error: BaseException) -> bool:
    """The request was accepted, and the error is an event in its response."""
    found = kinds(error)
    if found & {"openai.APIError", "anthropic.APIError"}:
        return _http_status(error) is None and at(error, "body") is not None
    return "botocore.EventStreamError" in found


def _http_status(error: BaseException) -> str | None:
    if "airflow.AirflowException" in kinds(error) and "status_code" not in vars(error):
        return None  # its class has the status that Airflow's own API would answer with
    for path in _STATUS_PATHS:
        if isinstance(status := at(error, path), int) and 400 <= status <= 599:
            return str(int(status))
    return None


def _network_code(error: BaseException) -> str | None:
    if kinds(error) & (DROPPED | _NOT_CONNECTED):
        return "CONNECTION"
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in names:
        return "TIMEOUT"
    if "ConnectionError" in names or "ConnectError" in names or "NetworkError" in names:
        return "CONNECTION"
    number = at(error, "errno") if isinstance(error, OSError) else None
    return errno.errorcode.get(number) if isinstance(number, int) else None
