"""The spans of an OTLP export request in protobuf.

Parsed at once, two bytes of it could become an object of a hundred. So it is taken apart down to
its attributes and events, which are counted first. That also lets a span fail alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, TracesData

from habitus.schemas.errors import Refusal
from habitus.service.traces.reported import Rejected
from habitus.service.traces.spans import BAD_RESOURCE, Allowance, Attributes, OtelSpan

_LONGEST_PART = 1 << 20  # bytes. A longer attribute is a picture or the like, and is passed over.
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_REPEATED = (Span.ATTRIBUTES_FIELD_NUMBER, Span.EVENTS_FIELD_NUMBER, Span.LINKS_FIELD_NUMBER)


def read_spans(body: bytes, allowance: Allowance) -> Iterator[OtelSpan | Rejected]:
    is_understood = not body
    try:
        for group in _held(body, TracesData.RESOURCE_SPANS_FIELD_NUMBER, allowance):
            is_understood = True
            yield from _spans_of(group, allowance)
    except DecodeError:
        is_understood = False
    if not is_understood:
        raise Refusal("malformed", "not an OTLP ExportTraceServiceRequest in protobuf")


def _spans_of(group: bytes, allowance: Allowance) -> Iterator[OtelSpan | Rejected]:
    allowance.spend(groups=1)
    stated = b"".join(_held(group, ResourceSpans.RESOURCE_FIELD_NUMBER, allowance))
    try:
        pairs = _held(stated, Resource.ATTRIBUTES_FIELD_NUMBER, allowance)
        resource = _attributes(_parsed(KeyValue, pairs), allowance)
    except DecodeError:
        resource = None
    for scope in _held(group, ResourceSpans.SCOPE_SPANS_FIELD_NUMBER, allowance):
        allowance.spend(groups=1)
        for raw in _held(scope, ScopeSpans.SPANS_FIELD_NUMBER, allowance):
            allowance.spend(spans=1)
            try:
                yield _span(raw, resource, allowance)
            except DecodeError:
                yield Rejected("a span that is not protobuf, or has text that is not UTF-8")


def _held(message: bytes, wanted: int, allowance: Allowance) -> Iterator[bytes]:
    fields = _fields(message, allowance)
    return (message[at:end] for number, _, at, end in fields if number == wanted)


def _fields(message: bytes, allowance: Allowance) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number if it is delimited, its start, its content's start, and its end."""
    end = 0
    while (start := end) < len(message):
        allowance.spend(parts=1)
        tag, at = _varint(message, start)
        if (wire_type := tag & 7) == _DELIMITED:
            size, at = _varint(message, at)
            end = at + size
        elif wire_type == _VARINT:
            end = _varint(message, at)[1]
        else:
            end = at + _FIXED_SIZES.get(wire_type, len(message))
        if end > len(message) or tag < 8:
            raise DecodeError
        yield tag >> 3 if wire_type == _DELIMITED else 0, start, at, end


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    for byte in message[at : at + 10]:
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return value, at
    raise DecodeError


def _parsed(kind: Any, parts: Iterable[bytes]) -> Iterator[Any]:
    return (kind.FromString(raw) for raw in parts if len(raw) <= _LONGEST_PART)


def _span(raw: bytes, resource: Attributes | None, allowance: Allowance) -> OtelSpan | Rejected:
    if resource is None:
        return Rejected(BAD_RESOURCE)
    own, parts = bytearray(), defaultdict[int, list[bytes]](list)
    for number, start, at, end in _fields(raw, allowance):
        if number in _REPEATED:
            parts[number].append(raw[at:end])
        else:
            own += raw[start:end]
    span, exception = Span.FromString(bytes(own)), None
    for event in _parsed(Span.Event, parts[Span.EVENTS_FIELD_NUMBER]):
        allowance.spend(parts=len(event.attributes))
        if event.name == "exception":
            exception = _attributes(event.attributes, allowance).get("exception.type")
    return OtelSpan(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_id=span.parent_span_id,
        name=span.name,
        kind=span.kind,
        flags=span.flags,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        status=span.status.code,
        message=span.status.message,
        exception=exception,
        attributes=_attributes(_parsed(KeyValue, parts[Span.ATTRIBUTES_FIELD_NUMBER]), allowance),
        resource=resource,
    )


def _attributes(pairs: Iterable[KeyValue], allowance: Allowance) -> Attributes:
    return {pair.key: _value(pair.value, allowance) for pair in pairs}


def _value(value: AnyValue, allowance: Allowance) -> Any:
    match kind := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            allowance.spend(parts=len(value.array_value.values))
            return [_value(item, allowance) for item in value.array_value.values]
        case "kvlist_value":
            allowance.spend(parts=len(value.kvlist_value.values))
            return _attributes(value.kvlist_value.values, allowance)
    return getattr(value, kind)
