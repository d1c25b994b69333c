"""What is refused whoever sends it."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from habitus.api.access.binding import is_loopback
from habitus.api.problems import Turned
from habitus.schemas.settings import Settings

Headers = Mapping[str, bytes]
_NUL = re.compile(rb"%00|\x00")
# These come from the orchestrator, by the pod's address, and show no tenant's data.
_PROBES = ("/healthz", "/readyz", "/metrics")


class Guard:
    """A web page on another site must not reach this server through its visitor's browser:
    by a cross-site request, which `Origin` shows, or by rebinding its name, which `Host` does."""

    def __init__(self, settings: Settings) -> None:
        self._hosts = {host.strip().lower() for host in settings.allowed_hosts.split(",")} - {""}
        self._last_allowed: bytes | None = None

    def check(self, scope: Scope, headers: Headers) -> None:
        origin = headers.get("origin")
        if origin is not None and origin.lower().partition(b"://")[2] != _host(headers):
            raise Turned(403, "Origin: requests from other sites are refused")
        if "\x00" in scope["path"] or _NUL.search(scope["query_string"]):
            raise Turned(400, "the URL holds a NUL character")

    def check_host(self, scope: Scope, headers: Headers) -> None:
        """Needless once there are keys: a page under another name has neither key nor cookie."""
        if (host := _host(headers)) == self._last_allowed or scope["path"] in _PROBES:
            return
        try:
            name = urlsplit(f"//{host.decode('latin-1')}").hostname or ""
        except ValueError:
            name = ""
        if not (is_loopback(name) or name in self._hosts):
            raise Turned(403, "Host: not this server; add its name to HABITUS_ALLOWED_HOSTS")
        self._last_allowed = host


def _host(headers: Headers) -> bytes:
    return headers.get("host", b"").lower()


def limited(receive: Receive, headers: Headers, most: int) -> Receive:
    """A body that states its size is refused unread, and any other as soon as it is too large."""
    stated = headers.get("content-length", b"")
    if stated.isdigit() and (len(stated) > 18 or int(stated) > most):
        raise Turned(413, _too_large(most))
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > most:
            raise HTTPException(413, _too_large(most))
        return message

    return counted


def _too_large(most: int) -> str:
    return f"a request may have {most} bytes"
