"""Request bodies that are read as a worker reads an event, so that they get the same refusals."""

from typing import Annotated, Any

from fastapi import Depends, Request

from habitus.api.caller import Caller
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json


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
