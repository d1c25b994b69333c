"""What a person is shown when the gate turns a page away."""

from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from habitus.api.access import cookies
from habitus.api.access.floods import Flooded
from habitus.api.console.page import PageRoute, problem_page
from habitus.api.problems import problem_for
from habitus.schemas.access import Unauthenticated
from habitus.schemas.errors import HabitusError

SIGN_IN = "/console/sign-in"


def is_page(route: object) -> bool:
    return isinstance(route, PageRoute)


def page_for(request: Request, error: HabitusError) -> Response:
    if isinstance(error, Unauthenticated):
        query = request.scope["query_string"].decode("latin-1")
        wanted = request.scope["path"] + (query and f"?{query}")
        return RedirectResponse(f"{SIGN_IN}?{urlencode({'next': wanted})}", 303)
    page = problem_page(request, problem_for(error))
    if isinstance(error, Flooded):  # a person whose session has ended then gets to sign in
        page.delete_cookie(cookies.COOKIE, httponly=True)
    return page
