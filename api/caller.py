"""Who is calling. Declare `caller: Caller` in a route to read and write as that tenant."""

from typing import Annotated

from fastapi import Depends, Request

from habitus.api.gateway import Session


async def _session(request: Request) -> Session:
    caller: Session = request.scope["state"]["caller"]  # the gate's
    return caller


Caller = Annotated[Session, Depends(_session)]
