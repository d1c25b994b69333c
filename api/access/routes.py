"""The route that a request will reach, found by the same matching that the router uses."""

from typing import NamedTuple

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from habitus.api.access.grants import ADMINS, GRANTS, Grant


class Found(NamedTuple):
    route: BaseRoute | None
    path: str  # as it was declared, so it holds no id
    params: dict[str, str]
    grant: Grant


_NOTHING = Found(None, "", {}, ADMINS)


class Routes:
    def __init__(self, app: FastAPI) -> None:
        self._routes: list[tuple[BaseRoute, str]] = []
        self._fixed: dict[tuple[str, bytes | None], Found] = {}
        for context in iter_route_contexts(app.routes):
            route = context.original_route
            if context.path is None or context.path != getattr(route, "path", None):
                raise RuntimeError(f"{context.path}: put its prefix on the router itself")
            self._routes.append((route, context.path))

    def find(self, scope: Scope) -> Found:
        request = scope["method"], scope.get("raw_path")
        if (found := self._fixed.get(request)) is not None:
            return found
        for route, path in self._routes:
            match, details = route.matches(scope)
            if match is Match.FULL:
                grant = GRANTS.get((scope["method"], path), ADMINS)
                found = Found(route, path, details.get("path_params", {}), grant)
                if request[1] == path.encode() and grant is not ADMINS:
                    self._fixed[request] = found
                return found
        return _NOTHING
