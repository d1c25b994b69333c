"""The requests that a library made by itself before the one that failed.

Few exceptions tell of them. The library's own loop does, and the traceback keeps its variables.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from habitus.client.failures.shapes import at, frames, kinds
from habitus.client.failures.wrapping import Chain

_MOST_TRIES = 1_000_000
_GAVE_UP = {"google.RetryError", "requests.RetryError", "urllib3.ResponseError"}
_FOLLOWING = {
    "httpx._build_redirect_request",
    "requests.resolve_redirects",
    "urllib.http_error_302",
}
# The variable in which each of these loops keeps its past.
_LOOPS = {
    "aiohttp._request": "history",
    "botocore._send_request": "attempts",
    "httpx._send_handling_redirects": "history",
    "urllib3.urlopen": "retries",
}


def count_tries(chain: Chain) -> int:
    """Loops inside one another multiply, as if each round had gone like the last."""
    loops: dict[object, int] = defaultdict(lambda: 1)
    for error in chain:
        for loop, tries in _counts(error):
            with suppress(TypeError, ValueError, OverflowError):
                loops[loop] = max(loops[loop], int(tries))
    return min(math.prod(loops.values()), _MOST_TRIES)


def gave_up_uncounted(chain: Chain) -> bool:
    """A library says that it has used up its retries, and nothing says how many there were."""
    return any(
        kinds(error) & _GAVE_UP or at(error, "response.ResponseMetadata.MaxAttemptsReached") is True
        for error in chain
    ) and not any(tries is not None for error in chain for _, tries in _counts(error))


def may_have_gone_before(error: BaseException) -> bool:
    """A redirect was followed, or the loop that would tell cannot be read."""
    if "aiohttp.RedirectClientError" in kinds(error):
        return True
    histories = [at(error, "response.history"), at(error, "history")]
    histories.append(_redirects(at(error, "response.raw.retries")))
    for name, frame in frames(error):
        if name in _FOLLOWING:
            return True
        if name in _LOOPS:
            # urllib3 has an `urlopen` that only passes its arguments on.
            if _LOOPS[name] not in frame.f_locals and "kw" not in frame.f_locals:
                return True
            histories += [frame.f_locals.get("history"), _redirects(frame.f_locals.get("retries"))]
    return any(isinstance(history, list | tuple) and history for history in histories)


def _counts(error: BaseException) -> Iterator[tuple[object, Any]]:
    """Each sign of a count, with the loop that it belongs to."""
    with suppress(Exception):
        yield "stainless", int(at(error, "request.headers")["x-stainless-retry-count"]) + 1
    yield "botocore", _one_more(at(error, "response.ResponseMetadata.RetryAttempts"))
    yield "urllib3", _urllib3_tries(at(error, "response.raw.retries"))
    if "tenacity.RetryError" in kinds(error):
        yield id(at(error, "last_attempt")), at(error, "last_attempt.attempt_number")
    for name, frame in frames(error):
        match name.split(".", 1):
            case ["openai" | "anthropic", _]:
                yield "stainless", _one_more(frame.f_locals.get("retries_taken"))
            case ["botocore", "_send_request"]:
                yield "botocore", frame.f_locals.get("attempts")
            case ["urllib3", "urlopen"]:
                yield "urllib3", _urllib3_tries(frame.f_locals.get("retries"))
            case ["aiohttp", "_request"] if _aiohttp_resent(frame.f_locals):
                yield "aiohttp", 2
            case ["google", "retry_target"]:
                yield "google", len(frame.f_locals.get("error_list", ())) or None
            case ["tenacity", _] if outcome := at(frame.f_locals.get("retry_state"), "outcome"):
                yield id(outcome), at(outcome, "attempt_number")


def _one_more(retries: Any) -> int | None:
    return retries + 1 if isinstance(retries, int) else None


def _urllib3_tries(retry: Any) -> int | None:
    history = at(retry, "history")
    return len(history) - len(_redirects(retry)) + 1 if isinstance(history, tuple) else None


def _redirects(retry: Any) -> list[Any]:
    history = at(retry, "history")
    tries = history if isinstance(history, tuple) else ()
    return [each for each in tries if at(each, "redirect_location")]


def _aiohttp_resent(variables: dict[str, Any]) -> bool:
    """It sends an idempotent request once more if the connection drops, and lowers a flag."""
    return (
        variables.get("retry_persistent_connection") is False
        and variables.get("method") in ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE")
        and at(variables.get("self"), "_retry_connection") is True
        and not variables.get("history")
    )
