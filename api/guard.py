"""What is refused before any route sees it."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from habitus.api.problems import problem
from habitus.schemas.settings import Settings
from habitus.streams.topics import MAX_RECORD_BYTES

_NUL = re.compile(rb"%00|\x00")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """A web page on another site must not reach this server through its visitor's browser:
    by a cross-site request, which `Origin` shows, or by rebinding its name, which `Host` does."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._hosts = {host.strip().lower() for host in settings.allowed_hosts.split(",")} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (fault := self._fault(scope)):
            await problem(*fault)(scope, receive, send)
        else:
            await self._app(scope, _limited(receive), send)

    def _fault(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        # Probes come from the orchestrator, by the pod's address, and show nothing.
        if not (
            is_loopback(name) or name in self._hosts or scope["path"] in ("/healthz", "/readyz")
        ):
            return 403, "Host: not this server; add its name to HABITUS_ALLOWED_HOSTS"
        if origin is not None and origin.lower().partition("://")[2] != host:
            return 403, "Origin: requests from other sites are refused"
        if "\x00" in scope["path"] or _NUL.search(scope["query_string"]):
            return 400, "the URL holds a NUL character"
        return None


def _limited(receive: Receive) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_RECORD_BYTES:
            raise HTTPException(413, f"a request may have {MAX_RECORD_BYTES} bytes")
        return message

    return counted
