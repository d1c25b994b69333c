"""The topics and their messages, described for tools."""

from functools import cache

from fastapi import APIRouter

from habitus.api.http import Caller
from habitus.schemas.documents import json_schema
from habitus.schemas.envelope import Json
from habitus.streams.asyncapi import asyncapi

router = APIRouter(tags=["documents"])

_asyncapi, _json_schema = cache(asyncapi), cache(json_schema)


@router.get("/asyncapi.json")
def asyncapi_document(caller: Caller) -> Json:
    """The AsyncAPI 3 document of this installation's topics."""
    return _asyncapi(caller.settings.topic_prefix)


@router.get("/schemas/{type_name}.json")
def schema_of_a_type(type_name: str) -> Json:
    """The JSON Schema of a type of event or output, such as `step-started`."""
    return _json_schema(type_name)
