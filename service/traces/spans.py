"""An OpenTelemetry span, however it was encoded."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from habitus.schemas.errors import Refusal
from habitus.schemas.traces import LATEST_MICROSECOND
from habitus.service.traces.reported import Rejected

Attributes = Mapping[str, Any]
INTERNAL, SERVER, CLIENT, PRODUCER, CONSUMER = range(1, 6)
OK, ERROR = 1, 2
REMOTE_PARENT = 0x200  # among a span's flags

MOST_SPANS, MOST_PARTS = 50_000, 1_000_000
BAD_RESOURCE = "a span whose resource cannot be read"
BAD_FIELD = "a span with an id, a time or another field of the wrong form"


class OtelSpan(NamedTuple):
    """Times are nanoseconds. `message` is its status's, and `exception` is the type of the last
    that was recorded on it."""

    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: str
    kind: int
    flags: int
    start: int
    end: int
    status: int
    message: str
    exception: Any
    attributes: Attributes
    resource: Attributes

    def check(self) -> None:
        if len(self.trace_id) != 16 or not any(self.trace_id):
            raise Rejected("a trace id that is not 16 bytes, or is all zeros")
        if len(self.span_id) != 8 or not any(self.span_id):
            raise Rejected("a span id that is not 8 bytes, or is all zeros")
        if len(self.parent_id) not in (0, 8) or self.parent_id == self.span_id:
            raise Rejected("a parent id that is not 8 bytes, or is the span's own")
        if not all(0 < time // 1000 <= LATEST_MICROSECOND for time in (self.start, self.end)):
            raise Rejected("a start or an end that is missing, or is no time in nanoseconds")


class Allowance:
    """What one request may hold. A few megabytes could otherwise be millions of empty spans."""

    def __init__(self, spans: float = MOST_SPANS, parts: float = MOST_PARTS) -> None:
        self._spans, self._groups, self._parts = spans, 2 * spans, parts

    def spend(self, *, spans: int = 0, groups: int = 0, parts: int = 0) -> None:
        """`groups` are resources and scopes, of which each span may have its own."""
        self._spans -= spans
        self._groups -= groups
        self._parts -= parts
        if self._spans < 0 or self._groups < 0:
            raise Refusal("too_large", f"a request may have {MOST_SPANS:,} spans")
        if self._parts < 0:
            raise Refusal("too_large", f"a request may have {MOST_PARTS:,} values")
