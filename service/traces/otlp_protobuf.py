"""The spans of an OTLP export request in protobuf."""

from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from habitus.schemas.errors import Refusal
from habitus.service.traces.reported import Rejected
from habitus.service.traces.spans import Allowance, Attributes, OtelSpan

_MOST_BYTES_A_SPAN = 4 << 20  # each two of which may be an object, once it is parsed


def _level_class() -> Any:
    """The three levels above a span hold all that is needed in their fields 1 and 2. Read as
    bytes, they let each span be counted before it is parsed, and fail alone."""
    file = descriptor_pb2.FileDescriptorProto(name="level.proto", syntax="proto3")
    level, kinds = file.message_type.add(name="Level"), descriptor_pb2.FieldDescriptorProto
    for number, name in enumerate(("first", "second"), 1):
        level.field.add(name=name, number=number, type=kinds.TYPE_BYTES, label=kinds.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Level"))


_Level = _level_class()


def read_spans(body: bytes, allowance: Allowance) -> Iterator[OtelSpan | Rejected]:
    try:
        request = _Level.FromString(body)
        if body and not request.first:
            raise DecodeError
        allowance.spend(spans=len(request.first))
        for resource_spans in map(_Level.FromString, request.first):
            allowance.spend(spans=len(resource_spans.second), parts=len(resource_spans.first))
            stated = b"".join(resource_spans.first)
            if len(stated) > _MOST_BYTES_A_SPAN:
                raise Refusal("too_large", f"a resource may have {_MOST_BYTES_A_SPAN:,} bytes")
            resource = _attributes(Resource.FromString(stated).attributes, allowance)
            for scope_spans in map(_Level.FromString, resource_spans.second):
                allowance.spend(spans=len(scope_spans.second))
                yield from (_span(raw, resource, allowance) for raw in scope_spans.second)
    except DecodeError:
        raise Refusal("malformed", "not an OTLP ExportTraceServiceRequest in protobuf") from None


def _span(raw: bytes, resource: Attributes, allowance: Allowance) -> OtelSpan | Rejected:
    if len(raw) > _MOST_BYTES_A_SPAN:
        return Rejected(f"a span of over {_MOST_BYTES_A_SPAN:,} bytes")
    try:
        span = Span.FromString(raw)
    except DecodeError:
        return Rejected("a span that is not protobuf, or has text that is not UTF-8")
    allowance.spend(parts=len(span.events) + len(span.links))
    thrown = [event.attributes for event in span.events if event.name == "exception"]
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
        exception=_attributes(thrown[-1], allowance).get("exception.type") if thrown else None,
        attributes=_attributes(span.attributes, allowance),
        resource=resource,
    )


def _attributes(pairs: Sequence[KeyValue], allowance: Allowance) -> Attributes:
    allowance.spend(parts=len(pairs))
    return {pair.key: _value(pair.value, allowance) for pair in pairs}


def _value(value: AnyValue, allowance: Allowance) -> Any:
    match kind := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            allowance.spend(parts=len(value.array_value.values))
            return [_value(item, allowance) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values, allowance)
    return getattr(value, kind)
