"""A span as the `ConsoleSpanExporter` of OpenTelemetry's Python SDK prints it."""

from datetime import UTC, datetime, timedelta
from typing import Any

from habitus.service.traces import spans
from habitus.service.traces.reported import Rejected
from habitus.service.traces.spans import OtelSpan

_KINDS = ("INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_STATUSES = {"OK": spans.OK, "ERROR": spans.ERROR}
_1970 = datetime(1970, 1, 1, tzinfo=UTC)


def is_span(record: Any) -> bool:
    context = record.get("context") if isinstance(record, dict) else None
    return isinstance(context, dict) and "span_id" in context and "start_time" in record


def read_span(span: dict[str, Any]) -> OtelSpan | Rejected:
    try:
        thrown = [one["attributes"] for one in span["events"] if one["name"] == "exception"]
        return OtelSpan(
            trace_id=_id(span["context"]["trace_id"]),
            span_id=_id(span["context"]["span_id"]),
            parent_id=_id(span["parent_id"] or ""),
            name=str(span["name"]),
            kind=_KINDS.index(span["kind"].removeprefix("SpanKind.")) + spans.INTERNAL,
            flags=0,
            start=_nanoseconds(span["start_time"]),
            end=_nanoseconds(span["end_time"]),
            status=_STATUSES.get(span["status"]["status_code"], 0),
            message=str(span["status"].get("description") or ""),
            exception=thrown[-1].get("exception.type") if thrown else None,
            attributes=dict(span["attributes"] or {}),
            resource=dict(span["resource"]["attributes"]),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return Rejected(spans.BAD_FIELD)


def _id(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))


def _nanoseconds(text: str) -> int:
    return (datetime.fromisoformat(text) - _1970) // timedelta(microseconds=1) * 1000
