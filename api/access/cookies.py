"""The console's session cookie, and the token that shows a request to come from its own pages."""

import hmac

from starlette.requests import HTTPConnection

from habitus.api.problems import Turned

COOKIE = "habitus_session"
CSRF_HEADER = "x-csrf-token"


def csrf_token(connection: HTTPConnection) -> str:
    """Empty with no session. It takes the cookie to make it, and does not give that away."""
    session = connection.cookies.get(COOKIE)
    return hmac.new(session.encode(), b"csrf", "sha256").hexdigest() if session else ""


def check_csrf(connection: HTTPConnection, given: str) -> None:
    if not hmac.compare_digest(given.encode(), csrf_token(connection).encode()):
        raise Turned(403, "the CSRF token is missing, or is another session's: reload the page")
