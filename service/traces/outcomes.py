"""How a span ended, with the error that the client would have reported."""

import re

from msgspec.structs import replace

from habitus.schemas.steps import Error, Status
from habitus.service.traces import spans as otel
from habitus.service.traces.error_codes import error_named, status_in
from habitus.service.traces.reported import as_name
from habitus.service.traces.spans import Attributes, OtelSpan
from habitus.service.traces.work import first, text

_HTTP_STATUSES = ("http.response.status_code", "http.status_code")
_RETRY_AFTER = ("http.response.header.retry-after", "http.response.header.retry_after")
_GRPC = {"4": "DEADLINE_EXCEEDED", "8": "RESOURCE_EXHAUSTED", "14": "UNAVAILABLE"}
_PROVING_NOTHING = ("RESOURCE_EXHAUSTED", "UNAVAILABLE")  # also given after a handler has run
# Engines raise these to pause or to hand over.
_CONTROL_FLOW = ("CancelledError", "GraphInterrupt", "ApprovalRequired", "CallDeferred")
_SECONDS = re.compile(r"\d{1,9}(\.\d+)?")


def outcome_of(span: OtelSpan) -> tuple[Status, Error | None]:
    """A server that answers 4xx has not failed, but the request that gets that answer has."""
    attributes = span.attributes
    http, named = _number(attributes, *_HTTP_STATUSES), text(attributes, "error.type")
    is_refusal = (500 if span.kind == otel.SERVER else 400) <= http < 600
    if span.status == otel.OK or not (span.status == otel.ERROR or is_refusal or named):
        return "COMPLETED", None
    grpc = _GRPC.get(text(attributes, "rpc.grpc.status_code") or "")
    named = grpc or text(attributes, "rpc.response.status_code") or named
    named = (named != "_OTHER" and named) or as_name(span.exception) or ""
    if named.endswith(_CONTROL_FLOW):
        return "CANCELLED", None
    error = error_named(named)
    # AWS throttles with a 400, and a spent quota is a 429 that no wait will end.
    is_aws = attributes.get("rpc.system") == "aws-api" and http != 503
    says_more = error.code == "429" or (is_aws and error.code not in (None, "ClientError"))
    if (status := http if is_refusal else status_in(span.message)) and not says_more:
        error = Error(code=str(status))
    tries = _number(attributes, "retry_attempts") + 1  # botocore's, which have no spans
    return "FAILED", replace(
        error,
        retry_after_ms=_retry_after_ms(attributes),
        not_started=False if named in _PROVING_NOTHING else error.not_started,
        tries=tries if tries > 1 else None,
    )


def _number(attributes: Attributes, *names: str) -> int:
    written = text(attributes, *names) or ""
    return int(written) if written.isdecimal() and len(written) <= 3 else 0


def _retry_after_ms(attributes: Attributes) -> float | None:
    header = first(attributes, *_RETRY_AFTER)
    written = as_name(header[0] if isinstance(header, list) and header else header) or ""
    return float(written) * 1000 if _SECONDS.fullmatch(written) else None
