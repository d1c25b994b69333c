"""The spans of an OTLP export request in JSON.

OTLP has ids in hex and enums as numbers. Protobuf's own mapping, in which Tempo and scripts write
them, has base64 and names, and may keep the fields' own spelling. Both are read.
"""

import base64
from collections.abc import Iterator
from functools import cache
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from pydantic.alias_generators import to_snake

from habitus.schemas.errors import Refusal
from habitus.service.traces.reported import Rejected
from habitus.service.traces.spans import BAD_FIELD, BAD_RESOURCE, Allowance, Attributes, OtelSpan

_TOPS = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "instrumentationLibrarySpans")
_NOT_A_SPAN = (AttributeError, TypeError, ValueError, OverflowError, RecursionError)
_snake = cache(to_snake)


def is_request(document: Any) -> bool:
    return isinstance(document, dict) and any(top in document for top in _TOPS)


def read_spans(document: Any, allowance: Allowance) -> Iterator[OtelSpan | Rejected]:
    if document != {} and not is_request(document):
        raise Refusal("malformed", "resourceSpans: required, in a JSON object")
    for resource_spans in _objects(document, _TOPS, allowance):
        try:
            resource = _attributes(resource_spans.get("resource") or {}, "attributes")
        except _NOT_A_SPAN:
            resource = None
        for scope_spans in _objects(resource_spans, _SCOPES, allowance):
            spans = _listed(scope_spans, ("spans",))
            allowance.spend(spans=len(spans))
            for span in spans:
                try:
                    yield Rejected(BAD_RESOURCE) if resource is None else _span(span, resource)
                except _NOT_A_SPAN:
                    yield Rejected(BAD_FIELD)


def _listed(holder: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    found: Any = next((value for name in names if (value := _field(holder, name)) is not None), [])
    if not isinstance(found, list):
        raise Refusal("malformed", f"{names[0]}: must be a list")
    return found


def _objects(holder: dict[str, Any], names: tuple[str, ...], allowance: Allowance) -> list[Any]:
    found = _listed(holder, names)
    allowance.spend(groups=len(found))
    if not all(isinstance(one, dict) for one in found):
        raise Refusal("malformed", f"{names[0]}: must be a list of objects")
    return found


def _field(holder: dict[str, Any], name: str) -> Any:
    return holder[name] if name in holder else holder.get(_snake(name))


def _span(span: dict[str, Any], resource: Attributes) -> OtelSpan:
    thrown = [event for event in span.get("events") or () if event.get("name") == "exception"]
    status = span.get("status") or {}
    return OtelSpan(
        trace_id=_id(_field(span, "traceId")),
        span_id=_id(_field(span, "spanId")),
        parent_id=_id(_field(span, "parentSpanId")),
        name=str.strip(span.get("name") or ""),
        kind=_enum(Span.SpanKind, span.get("kind")),
        flags=int(span.get("flags") or 0),
        start=int(_field(span, "startTimeUnixNano") or 0),
        end=int(_field(span, "endTimeUnixNano") or 0),
        status=_enum(Status.StatusCode, status.get("code")),
        message=str.strip(status.get("message") or ""),
        exception=_attributes(thrown[-1], "attributes").get("exception.type") if thrown else None,
        attributes=_attributes(span, "attributes"),
        resource=resource,
    )


def _id(text: str | None) -> bytes:
    """In base64, 8 and 16 bytes both end in padding."""
    if text and text.endswith("="):
        return base64.b64decode(text, altchars=b"-_")
    return bytes.fromhex(text or "")


def _enum(names: Any, value: Any) -> int:
    return int(names.Value(value) if isinstance(value, str) and value.isupper() else value or 0)


def _attributes(holder: dict[str, Any], name: str) -> Attributes:
    return {
        str(pair.get("key")): _value(pair.get("value") or {}) for pair in holder.get(name) or ()
    }


def _value(value: dict[str, Any]) -> Any:
    """Fields of unknown names are passed over, as OTLP asks."""
    for kind, held in value.items():
        match kind if held is not None else None:
            case "stringValue" | "string_value" | "boolValue" | "bool_value" | "bytesValue":
                return held
            case "intValue" | "int_value":
                return int(held)
            case "doubleValue" | "double_value":
                return float(held)
            case "arrayValue" | "array_value":
                return [_value(item) for item in held.get("values") or ()]
            case "kvlistValue" | "kvlist_value":
                return _attributes(held, "values")
    return None
