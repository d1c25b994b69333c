"""A request's body, unpacked no further than a body may be large."""

import asyncio
import gzip
import io
import zlib

from starlette.requests import Request

from habitus.api.problems import Turned
from habitus.schemas.errors import Refusal

_MOST_MEMBERS = 1000


async def unpacked_body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise Turned(415, "Content-Encoding: must be gzip, or left out")
    body = await request.body()
    if encoding != "gzip" or not body:
        return body
    most = request.app.state.keyring.limits(request.state.caller.tenant).request_bytes
    return await asyncio.to_thread(_unpack, body, most)


def _unpack(packed: bytes, most: int) -> bytes:
    if packed.count(b"\x1f\x8b\x08") > _MOST_MEMBERS:  # each costs time, even if it is empty
        raise Refusal("too_large", f"gzip data may have {_MOST_MEMBERS:,} members")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(most + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise Refusal("malformed", "the body is not gzip, or is cut short") from None
    if len(body) > most:
        raise Refusal("too_large", f"a request may unpack to {most} bytes")
    return body
