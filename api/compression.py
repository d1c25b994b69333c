"""A request's body, unpacked no further than a body may be large."""

from collections.abc import Callable
from functools import partial

from starlette.requests import Request

from habitus.api.problems import Turned
from habitus.service.traces.unpacking import CODECS, unpack


async def packed_body(request: Request) -> Callable[[], bytes]:
    """Call it in a thread."""
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", *CODECS):
        raise Turned(415, f"Content-Encoding: must be one of {', '.join(CODECS)}, or left out")
    most = request.app.state.keyring.limits(request.state.caller.tenant).request_bytes
    return partial(unpack, await request.body(), encoding, most)
