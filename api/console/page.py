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

from habitus.api.access.cookies import csrf_token
from habitus.api.access.grants import ADMINS, GRANTS
from habitus.api.console import assets, cards, formats
from habitus.api.console.legible import legible, mixed_alphabets
from habitus.api.http import Caller
from habitus.memory.kernel.tables import Table
from habitus.memory.rules import weakening
from habitus.memory.rules.approvals import wording
from habitus.schemas.access import Principal
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.rules import is_shared
from habitus.schemas.steps import LONGEST_COMMENT
from habitus.service import directory
from habitus.service.session import Session
from habitus.service.templates import templates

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
_TEMPLATES = templates("habitus.api.console", "templates", trim_blocks=False)
_TEMPLATES.filters.update(formats.FILTERS, legible=legible, mixed_alphabets=mixed_alphabets)
_TEMPLATES.globals.update(guard_words=wording, weakening=weakening)
_TEMPLATES.globals.update(
    asset=assets.address,
    route=formats.route,
    MOST_LISTED=directory.MOST_LISTED,
    LONGEST_COMMENT=LONGEST_COMMENT,
)


def choose_tenant(caller: Caller, tenant: Annotated[str, Query(max_length=100)] = "") -> Session:
    """With no keys it is kept in the address, so each tab has its own. A key has only one."""
    caller.who.check_tenant(tenant or caller.tenant, "tenant")
    return Session(caller.backend, tenant or caller.tenant, caller.who)


@dataclass
class PageContext:
    request: Request
    session: Session
    user: str | None
    page: int

    @property
    def who(self) -> Principal:
        return self.session.who

    @property
    def csrf_token(self) -> str:
        return csrf_token(self.request)

    @property
    def window(self) -> dict[str, int]:
        """One more than a page, to see whether another follows."""
        return {"limit": PAGE_SIZE + 1, "offset": (self.page - 1) * PAGE_SIZE}

    def may_see(self, path: str) -> bool:
        return GRANTS.get(("GET", path), ADMINS).admits(self.who)

    def may_change(self, rule: Json) -> bool:
        return self.who.scope == "admin" or not is_shared(rule)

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
            self.user = max(filter(None, counts), key=counts.__getitem__, default=None)
        return self.user

    async def count(self, table: Table[Any], user: str | None) -> int:
        """The rows of one user or, with none, of all."""
        counts = await self.session.read(lambda reader: reader.counts(table))
        return counts.get(user, 0) if user else sum(counts.values())

    async def show(self, template: str, **context: Any) -> HTMLResponse:
        if "open_questions" not in context:
            context["open_questions"] = await self.session.read(
                lambda reader: cards.count_needing(reader, self.who.user_id)
            )
        return self.render(
            template,
            tenants=await directory.tenants(self.session),
            users=await directory.users(self.session),
            **context,
        )

    def render(self, template: str, status: int = 200, **context: Any) -> HTMLResponse:
        page = _TEMPLATES.get_template(template).render(
            context, ctx=self, link=self.link, PAGE_SIZE=PAGE_SIZE
        )
        return HTMLResponse(page, status, _HEADERS)


def _visit(
    request: Request,
    session: Annotated[Session, Depends(choose_tenant)],
    user: Text = "",
    page: Annotated[int, Query(ge=1, le=10**7)] = 1,
) -> PageContext:
    ctx = request.state.ctx = PageContext(request, session, user or None, page)
    return ctx


Page = Annotated[PageContext, Depends(_visit)]


def nobody(request: Request) -> PageContext:
    """For a page that is shown before it is known whose it is."""
    stranger = Session(request.app.state.backend, "", Principal("anonymous"))
    return PageContext(request, getattr(request.state, "caller", stranger), None, 1)


def problem_page(request: Request, answer: Response) -> Response:
    ctx: PageContext = getattr(request.state, "visit", None) or nobody(request)
    page = ctx.render("problem.html", answer.status_code, problem=orjson.loads(answer.body))
    if "retry-after" in answer.headers:
        page.headers["retry-after"] = answer.headers["retry-after"]
    return page


class PageRoute(APIRoute):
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
            return problem_page(request, answer)

        return handle_or_explain


def page_router() -> APIRouter:
    return APIRouter(route_class=PageRoute)
