"""What every page has in common: whose it is, its links, and how it is sent."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

import orjson
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined

from habitus.api.caller import Caller
from habitus.api.console import assets, directory, formats
from habitus.api.gateway import Session
from habitus.memory.kernel.tables import Table
from habitus.memory.rules.questions import QUESTIONS
from habitus.schemas.errors import HabitusError

PAGE_SIZE = 50
Text = Annotated[str, Query(max_length=4096)]  # empty means not given, as a form sends it

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TEMPLATES = Environment(
    loader=PackageLoader("habitus.api.console"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(formats.FILTERS)
_TEMPLATES.globals.update(
    asset=assets.address, route=formats.route, MOST_LISTED=directory.MOST_LISTED
)


def choose_tenant(caller: Caller, tenant: Annotated[str, Query(max_length=100)] = "") -> Session:
    """The one place that decides it. It is kept in the address, so each tab has its own."""
    return Session(caller.gateway, tenant) if tenant else caller


@dataclass
class Visit:
    request: Request
    session: Session
    user: str | None
    page: int

    @property
    def window(self) -> dict[str, int]:
        """One more than a page, to see whether another follows."""
        return {"limit": PAGE_SIZE + 1, "offset": (self.page - 1) * PAGE_SIZE}

    def cut(self, everything: list[Any]) -> list[Any]:
        return everything[self.window["offset"] :][: self.window["limit"]]

    def link(self, path: str, /, **params: object) -> str:
        """To another page, for the same tenant and, unless `user` is given, the same user."""
        given = {"tenant": self.session.tenant, "user": self.user, **params}
        return f"{path}?{urlencode({k: v for k, v in given.items() if v not in (None, '')})}"

    def here(self, path: str | None = None, /, **changes: object) -> str:
        """With this page's filters as well."""
        params = {**self.request.query_params, "page": None, **changes}
        return self.link(path or self.request.url.path, **params)

    async def settle_on_user(self, table: Table[Any]) -> str | None:
        """For a page about one user: by default, whoever has most rows of this table."""
        if self.user is None:
            counts = await self.session.read(lambda reader: reader.counts(table))
            self.user = max(counts, key=counts.__getitem__, default=None)
        return self.user

    async def show(self, template: str, **context: Any) -> HTMLResponse:
        questions = await self.session.read(lambda reader: reader.counts(QUESTIONS))
        return self.render(
            template,
            tenants=await directory.tenants(self.session),
            users=await directory.users(self.session),
            open_questions=sum(questions.values()),
            **context,
        )

    def render(self, template: str, status: int = 200, **context: Any) -> HTMLResponse:
        page = _TEMPLATES.get_template(template).render(
            context, visit=self, link=self.link, PAGE_SIZE=PAGE_SIZE
        )
        return HTMLResponse(page, status, _HEADERS)


def _visit(
    request: Request,
    session: Annotated[Session, Depends(choose_tenant)],
    user: Text = "",
    page: Annotated[int, Query(ge=1, le=10**7)] = 1,
) -> Visit:
    visit = request.state.visit = Visit(request, session, user or None, page)
    return visit


Visiting = Annotated[Visit, Depends(_visit)]


class _PageRoute(APIRoute):
    """Shows a person the problem that a /v1 route would have answered with."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except HabitusError as error:
                answer = await request.app.exception_handlers[HabitusError](request, error)
            except RequestValidationError as error:
                answer = await request.app.exception_handlers[type(error)](request, error)
            nobody = Visit(request, Session(request.app.state.gateway, ""), None, 1)
            visit: Visit = getattr(request.state, "visit", nobody)
            return visit.render(
                "problem.html", answer.status_code, problem=orjson.loads(answer.body)
            )

        return handle_or_explain


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)
