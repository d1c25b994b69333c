"""Trading a key for a session, so that the browser keeps no key."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from habitus.api.access import cookies
from habitus.api.access.floods import Flooded
from habitus.api.access.keyring import Keyring
from habitus.api.console.page import Text, nobody, page_router
from habitus.api.console.refusals import SIGN_IN
from habitus.schemas.access import Unauthenticated
from habitus.service.access import audit, keys
from habitus.service.backend import Database

router = page_router()

_OWN_PAGE = re.compile(r"/(console/[a-z.-]+)?(\?[!-~]*)?")


@router.get(SIGN_IN)
async def sign_in_form(request: Request, next: Text = "/") -> Response:
    if await request.app.state.keyring.is_open():
        return RedirectResponse("/", 303)
    return nobody(request).render("sign_in.html", next=next, fault=None)


@router.post(SIGN_IN)
async def sign_in(request: Request) -> Response:
    """The gate's check of `Origin` keeps another site from signing its visitor in as someone."""
    keyring: Keyring = request.app.state.keyring
    form = await _form(request)
    wanted = form.get("next", "/")
    try:
        key = await keyring.verify(form.get("key", "").strip())
        if key.scope not in ("admin", "user"):
            raise Unauthenticated("the console takes an admin's or a user's key")
    except Unauthenticated as error:
        return nobody(request).render("sign_in.html", 403, next=wanted, fault=str(error))
    except Flooded as error:
        page = nobody(request).render("sign_in.html", 429, next=wanted, fault=str(error))
        page.headers["retry-after"] = str(error.retry_after)
        return page
    database, seconds = _database(request), keyring.settings.console_session_hours * 3600
    entry = audit.Entry(key.tenant, "signed-in", user_id=key.user_id)
    async with audit.audited(database, key.principal("console"), [entry]):
        if earlier := request.cookies.get(cookies.COOKIE):
            await keys.close_session(database, earlier)
        token = await keys.open_session(database, key.id, seconds)
    response = RedirectResponse(wanted if _OWN_PAGE.fullmatch(wanted) else "/", 303)
    # Behind a proxy that ends TLS, only the browser knows that it is used.
    secure = request.headers.get("origin", request.url.scheme).startswith("https")
    response.set_cookie(
        cookies.COOKIE, token, round(seconds), secure=secure, httponly=True, samesite="lax"
    )
    return response


@router.post("/console/sign-out")
async def sign_out(request: Request) -> Response:
    response = RedirectResponse(SIGN_IN, 303)
    if token := request.cookies.get(cookies.COOKIE):
        cookies.check_csrf(request, (await _form(request)).get("csrf", ""))
        with suppress(Unauthenticated):  # a made-up session must not cost a query of its own
            await request.app.state.keyring.key_of_session(token)
            await keys.close_session(_database(request), token)
        response.delete_cookie(cookies.COOKIE, httponly=True)
    return response


def _database(request: Request) -> Database:
    database: Database = request.app.state.backend.store.database
    return database


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))
