"""What the routes under /v1/users/{user_id} have in common."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Path, Request
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from habitus.api.caller import Caller
from habitus.api.paging import Paging as Paging
from habitus.schemas.envelope import Json, Name
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json

UserId = Annotated[Name, Path()]
RuleId = Annotated[Name, Path()]
USER = "/v1/users/{user_id}"


class _EncodedSlashRoute(APIRoute):
    """Matches the path before it is decoded, so that an id may hold a slash, written as %2F."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if not (raw := scope.get("raw_path")):
            return super().matches(scope)
        match, found = super().matches({**scope, "path": raw.decode("latin-1")})
        if "path_params" in found:
            found["path_params"] = {name: unquote(v) for name, v in found["path_params"].items()}
        return match, found


def user_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_EncodedSlashRoute)


async def _document(request: Request, caller: Caller) -> Any:
    return parse_json(await request.body(), caller.settings.max_event_depth + 1)


async def _object(document: Annotated[Any, Depends(_document)]) -> Json:
    if not isinstance(document, dict):
        raise Refusal("malformed", "the body is a JSON object")
    return document


# Bodies that are read as a worker reads an event, so that they get the same refusals.
Document = Annotated[Any, Depends(_document)]
JsonObject = Annotated[Json, Depends(_object)]


def takes(example: Json) -> Json:
    """The `openapi_extra` of a route with such a body."""
    content = {"application/json": {"schema": {"type": "object", "examples": [example]}}}
    return {"requestBody": {"required": True, "content": content}}
