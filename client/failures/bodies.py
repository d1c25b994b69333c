"""The error that a model's API puts in the body of a response."""

import json
from contextlib import suppress
from typing import NamedTuple

from habitus.client.failures.shapes import at

_LONGEST_BODY = 65_536


class Body(NamedTuple):
    codes: frozenset[str]
    message: str


def read_body(error: BaseException) -> Body:
    body = at(error, "body")
    # httpx and requests keep here what has been read. `content` would consume a stream.
    content = at(error, "response._content")
    if not isinstance(body, dict) and isinstance(content, bytes) and len(content) <= _LONGEST_BODY:
        with suppress(ValueError, RecursionError):
            body = json.loads(content)
    if not isinstance(body, dict):
        return Body(frozenset(), "")
    body = body.get("error", body)  # OpenAI's SDK has taken this layer off already
    codes = (at(body, path) for path in ("code", "type", "details.error_code"))
    return Body(
        frozenset(code for code in codes if isinstance(code, str)), str(at(body, "message") or "")
    )
