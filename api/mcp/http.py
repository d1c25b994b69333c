"""`/mcp`: streamable HTTP. It keeps no sessions, so any replica can answer any request."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Receive, Scope, Send

from habitus.api.http import Caller
from habitus.api.mcp.server import Context, create_server
from habitus.api.mcp.tool import Identity, ToolContext
from habitus.schemas.envelope import Name
from habitus.schemas.errors import HabitusError

router = APIRouter(tags=["mcp"])

_PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
_BODY = {"application/json": {"schema": {"type": "object", "examples": [_PING]}}}


def create_transport() -> StreamableHTTPSessionManager:
    """Its `run()` must be entered while requests are served. The gate checks Host and Origin."""
    return StreamableHTTPSessionManager(create_server(_seat), json_response=True, stateless=True)


class _HandedOver(Response):
    """The SDK reads the body and answers. Being a route gives it the caller like any other."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


@router.post("/mcp", openapi_extra={"requestBody": {"required": True, "content": _BODY}})
async def model_context_protocol(
    request: Request,
    caller: Caller,
    user_id: Annotated[Name | None, Query(description="Needed to call any tool.")] = None,
    actor_id: Name | None = None,
    role_id: Name | None = None,
    agent_id: Name | None = None,
) -> Response:
    """A JSON-RPC message of the Model Context Protocol. The query says who the model acts as."""
    request.state.ctx = None
    if user_id is not None:
        who = Identity(user_id=user_id, actor_id=actor_id, role_id=role_id, agent_id=agent_id)
        request.state.ctx = ToolContext(caller, who, request.app.state.recaller)
    return _HandedOver(request.app.state.mcp.handle_request)


def _seat(context: Context) -> ToolContext:
    ctx: ToolContext | None = None if context.request is None else context.request.state.ctx
    if ctx is None:
        raise HabitusError(
            "this connection names no user: whoever set it up must add ?user_id=NAME to its URL"
        )
    return ctx
