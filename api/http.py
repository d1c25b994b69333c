"""What routes share: the caller, request bodies, paging, and paths that hold ids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from habitus.schemas.envelope import Json, Model, Name
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json
from habitus.service.session import Session

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
UserId = Annotated[Name, Path()]
RoleId = Annotated[Name, Path()]
RuleId = Annotated[Name, Path()]
USER = "/v1/users/{user_id}"


async def caller_of(request: Request) -> Session:
    caller: Session = request.scope["state"]["caller"]  # the gate's
    return caller


Caller = Annotated[Session, Depends(caller_of)]


async def _document(request: Request, caller: Caller) -> Any:
    return parse_json(await request.body(), caller.settings.max_event_depth + 1)


async def _object(document: Annotated[Any, Depends(_document)]) -> Json:
    if not isinstance(document, dict):
        raise Refusal("malformed", "the body is a JSON object")
    return document


Document = Annotated[Any, Depends(_document)]
JsonObject = Annotated[Json, Depends(_object)]


def takes(example: Json) -> Json:
    """The `openapi_extra` of a route with such a body."""
    content = {"application/json": {"schema": {"type": "object", "examples": [example]}}}
    return {"requestBody": {"required": True, "content": content}}


class Page(Model, Generic[T]):
    items: list[T]
    next_offset: int | None


def page_of(everything: list[T], limit: int, offset: int) -> Page[T]:
    end = offset + limit
    return Page(items=everything[offset:end], next_offset=end if end < len(everything) else None)


@dataclass
class _Paging:
    limit: Limit = 100
    offset: Offset = 0

    async def read(
        self, session: Session, query: Callable[..., list[T]], *args: Any, **options: Any
    ) -> Page[T]:
        """For a query that pages by itself. One more is asked for, to see if a page follows."""
        paged = partial(query, limit=self.limit + 1, offset=self.offset, **options)
        found = await session.read(lambda reader: paged(reader, *args))
        following = self.offset + self.limit if len(found) > self.limit else None
        return Page(items=found[: self.limit], next_offset=following)


Paging = Annotated[_Paging, Depends()]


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
