"""Who is calling. Declare `caller: Caller` in a route to read and write as that tenant."""

from typing import Annotated

from fastapi import Depends, Header, Request

from habitus.api.gateway import Session


async def _session(
    request: Request,
    x_tenant: Annotated[str, Header(min_length=1, max_length=100)] = "default",
) -> Session:
    # Header bytes arrive read as Latin-1, and a tenant's name is UTF-8 everywhere else.
    return Session(request.app.state.gateway, x_tenant.encode("latin-1").decode(errors="replace"))


Caller = Annotated[Session, Depends(_session)]
