"""Who is calling, and whether they may. Every request passes here, whatever its route."""

from contextlib import suppress
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from habitus.api import otlp
from habitus.api.access import cookies, grants
from habitus.api.access.grants import Found, Routes
from habitus.api.access.keyring import Keyring
from habitus.api.access.rates import Rates
from habitus.api.console import refusals
from habitus.api.guard import Guard, limited
from habitus.api.problems import Turned, problem_for
from habitus.schemas.access import Principal, Unauthenticated, Via
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings
from habitus.service.access.keys import KEY_PREFIX
from habitus.service.session import Session

_READS = ("GET", "HEAD")
_ANONYMOUS = {via: Principal("anonymous", via=via) for via in ("http", "console", "mcp")}
# An engine with the wrong key would fill the trail.
_STEPS = ("POST /v1/decide", "POST /v1/rule-copies", "POST /v1/traces", "POST /api/v1/lineage")
_LONGEST_TENANT = 100
_PUBLIC_BYTES = 32 * 1024  # the sign-in form


class Gate:
    """It leaves the caller's `Session` in the request's state."""

    def __init__(self, app: ASGIApp, settings: Settings, keyring: Keyring, rates: Rates) -> None:
        self._app, self._guard, self._keyring, self._rates = app, Guard(settings), keyring, rates
        self._routes: Routes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._routes = self._routes or Routes(scope["app"])
        found, request = self._routes.find(scope), Request(scope)
        headers = {name.decode("latin-1"): value for name, value in reversed(scope["headers"])}
        caller, most_bytes = None, _PUBLIC_BYTES
        try:
            self._guard.check(scope, headers)
            if not found.grant.public:
                identify = request.state.identify_again = partial(self._identify, request, headers)
                caller = request.state.caller = await identify()
                most_bytes = self._authorise(caller, scope, found)
            elif not self._keyring.locked:
                self._guard.check_host(scope, headers)
            receive = limited(receive, headers, most_bytes)
        except HabitusError as error:
            scope["route"] = found.route
            app: ASGIApp = self._refusal(request, found, error)
        else:
            app = self._app
        if caller is not None and scope["method"] not in _READS:
            send = partial(_send_audited, caller, f"{scope['method']} {found.path}", send)
        try:
            await app(scope, receive, send)
        finally:  # or each request would leave a cycle, and collecting those stalls the server
            scope.get("state", {}).pop("identify_again", None)

    async def _identify(self, request: Request, headers: dict[str, bytes]) -> Session:
        keyring = self._keyring
        scheme, _, secret = headers.get("authorization", b"").decode("latin-1").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        via: Via = "console" if cookies.CSRF_HEADER in headers else "http"
        via = "mcp" if request.scope["path"] == "/mcp" else via
        # Header bytes are UTF-8 here, as a tenant's name is everywhere else.
        named = headers["x-tenant"].decode(errors="replace") if "x-tenant" in headers else None
        # One of our keys is never ignored: it may be the first, made a moment ago.
        if not secret.startswith(KEY_PREFIX) and await keyring.is_open():
            self._guard.check_host(request.scope, headers)
            if named is not None and not 1 <= len(named) <= _LONGEST_TENANT:
                raise Turned(422, f"X-Tenant: must have 1 to {_LONGEST_TENANT} characters")
            return self._session(request, named or "default", _ANONYMOUS[via])
        if secret:
            key = await keyring.verify(secret)
            via = "http" if via == "console" else via
        elif token := request.cookies.get(cookies.COOKIE):
            key, via = await keyring.key_of_session(token), "console"
            if request.method not in _READS:
                cookies.check_csrf(request, request.headers.get(cookies.CSRF_HEADER, ""))
        else:
            raise Unauthenticated("a key is needed: send `Authorization: Bearer KEY`")
        if named not in (None, key.tenant):
            raise Turned(403, f"X-Tenant: this key is for the tenant {key.tenant}")
        return self._session(request, key.tenant, key.principal(via))

    def _session(self, request: Request, tenant: str, who: Principal) -> Session:
        count = partial(self._rates.spend, tenant, self._keyring.limits(tenant), paid=1)
        return Session(request.app.state.backend, tenant, who, count)

    def _authorise(self, caller: Session, scope: Scope, found: Found) -> int:
        """Returns the size that the request may have."""
        limits = self._keyring.limits(caller.tenant)
        if found.path != "/metrics":  # it is wanted most when a tenant is over its rate
            self._rates.spend(caller.tenant, limits)
        if found.route is not None:  # else the router answers 404 or 405
            grants.check_grant(caller.who, found.grant, found.params)
            if caller.who.scope == "user":
                query = grants.own_query(caller.who, found.grant, scope["query_string"])
                scope["query_string"] = query
        return limits.request_bytes

    def _refusal(self, request: Request, found: Found, error: HabitusError) -> Response:
        if refusals.is_page(found.route):
            return refusals.page_for(request, error)
        return otlp.in_its_protocol(request, problem_for(error))


async def _send_audited(caller: Session, action: str, send: Send, message: Message) -> None:
    """Before the answer leaves, so that whoever has it finds the trail complete."""
    if message["type"] == "http.response.start":
        status = message["status"]
        if status == 403 and caller.who.tenant is not None and action not in _STEPS:
            with suppress(HabitusError):
                await caller.audit_denial(action)
        elif status < 500:
            await caller.settle_admitted(published=status < 300)
    await send(message)
