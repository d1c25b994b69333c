"""An event's fields out of a CloudEvent, by the Kafka and HTTP bindings of version 1.0."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import clean_text, parse_json

Headers = Mapping[str, bytes]
SPEC_VERSION, CONTENT_TYPE = "ce_specversion", "content-type"
_ATTRIBUTES = ("id", "type", "time")  # those that are fields of ours
CLOUD_HEADERS = frozenset((SPEC_VERSION, CONTENT_TYPE, *(f"ce_{name}" for name in _ATTRIBUTES)))
_QUOTED, _ESCAPED = re.compile(rb'"((?:[^"\\]|\\.)*+)"'), re.compile(rb"\\(.)")


def has_attributes(headers: Headers | None) -> bool:
    return headers is not None and SPEC_VERSION in headers


def unwrapped(body: Json, headers: Headers | None, max_depth: int) -> Json:
    """`body` itself, if it is no CloudEvent and no CloudEvent's data."""
    if headers and has_attributes(headers) and not _is_structured(body, headers):
        attributes = {
            name: clean_text(value.decode(errors="replace"))
            for name in _ATTRIBUTES
            if (value := headers.get(f"ce_{name}")) is not None
        }
        return _fields({**attributes, "data": body}, max_depth)
    return _fields(body, max_depth) if "specversion" in body else body


def from_http(raw_headers: Iterable[tuple[bytes, bytes]]) -> dict[str, bytes]:
    """A request's headers as they would be on Kafka. Raises `Refusal`."""
    found = {
        name.decode("latin-1").replace("ce-", "ce_", 1): value
        for name, value in raw_headers
        if name.startswith(b"ce-") or name == b"content-type"
    }
    if not has_attributes(found):
        return {}
    return {n: value if n == CONTENT_TYPE else _decoded(n, value) for n, value in found.items()}


def names_a_format(headers: Headers) -> bool:
    """Whether the content type is that of a structured CloudEvent, or of a batch of them."""
    return headers.get(CONTENT_TYPE, b"").lstrip().lower().startswith(b"application/cloudevents")


def _is_structured(body: Json, headers: Headers) -> bool:
    """Such an event may repeat its attributes as headers. On Kafka it may have no content type."""
    if "specversion" not in body:
        return False
    if CONTENT_TYPE in headers:
        return names_a_format(headers)
    return "user_id" not in map(str.lower, body)


def _decoded(name: str, value: bytes) -> bytes:
    if quoted := _QUOTED.fullmatch(value):
        value = _ESCAPED.sub(rb"\1", quoted[1])
    if (decoded := unquote_to_bytes(value)) != value:
        try:
            decoded.decode()
        except UnicodeDecodeError:
            detail = f"ce-{name[3:83]}: is not UTF-8 once its percent-encoding is undone"
            raise Refusal("malformed", detail) from None
    return decoded


def _fields(event: Json, max_depth: int) -> Json:
    data: Any = event.get("data") or {}
    if isinstance(event.get("data_base64"), str):
        try:
            data = parse_json(base64.b64decode(event["data_base64"]), max_depth)
        except ValueError:
            raise Refusal("malformed", "data_base64: not base64") from None
    if not isinstance(data, dict):
        raise Refusal("invalid_event", "data: a CloudEvent's data must be a JSON object")
    own = {name: event[name] for name in _ATTRIBUTES if event.get(name) is not None}
    if isinstance(own.get("type"), str):
        own["type"] = own["type"].rpartition(".")[2]
    return {**data, **own}
