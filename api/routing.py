"""Routers whose paths hold ids."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Path
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from habitus.schemas.envelope import Name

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


def id_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_EncodedSlashRoute)
