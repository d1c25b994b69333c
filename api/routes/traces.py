"""OpenTelemetry's traces and OpenLineage's events, each on its protocol's own path."""

from typing import Annotated

from fastapi import Path, Request, Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from habitus.api import otlp
from habitus.api.compression import packed_body
from habitus.api.http import Caller, Page, Paging, id_router, takes
from habitus.api.problems import Turned
from habitus.memory.traces import queries
from habitus.memory.traces.queries import ShownTrace
from habitus.schemas.envelope import Json, Name
from habitus.schemas.errors import Refusal
from habitus.service.traces import intake

router = id_router("traces")

_RUN_EVENT = {
    "eventType": "START",
    "eventTime": "2026-03-02T10:00:00Z",
    "run": {"runId": "0195565e-1c00-7000-8000-000000000001"},
    "job": {"namespace": "etl", "name": "daily.load"},
}
_BATCH = {"type": "array", "items": {"type": "object", "examples": [_RUN_EVENT]}}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_EXPORT = {
    otlp.JSON: {"schema": {"type": "object", "examples": [{"resourceSpans": []}]}},
    otlp.PROTOBUF: _BINARY,
}
_ANSWER = {otlp.JSON: {"schema": {"type": "object"}}, otlp.PROTOBUF: _BINARY}
_STATUS = {"description": "OTLP's `Status`", "content": _ANSWER}


@router.post(
    otlp.PATH,
    openapi_extra={"requestBody": {"required": True, "content": _EXPORT}},
    responses={200: {"content": _ANSWER}, "4XX": _STATUS, 503: _STATUS},
)
async def export_traces(request: Request, caller: Caller) -> Response:
    """OTLP over HTTP. Bad spans among good ones are counted in `partialSuccess`."""
    if (media_type := otlp.media_type(request)) not in _EXPORT:
        raise Turned(415, f"Content-Type: must be {otlp.PROTOBUF} or {otlp.JSON}")
    body = await packed_body(request)
    reported = await intake.take_traces(caller, body, is_json=media_type == otlp.JSON)
    response = ExportTraceServiceResponse()
    if reported.rejected:
        response.partial_success.rejected_spans = reported.rejected.total()
        response.partial_success.error_message = f"rejected {reported.why_rejected()}"
    return otlp.answer(request, response)


@router.post("/api/v1/lineage", openapi_extra=takes(_RUN_EVENT))
async def report_lineage(request: Request, caller: Caller) -> Json:
    """One OpenLineage event. One about a job or a dataset alone is taken, and not kept."""
    (fault,) = await intake.take_lineage(caller, await packed_body(request), is_batch=False)
    if fault:
        raise Refusal("malformed", fault)
    return {}


@router.post(
    "/api/v1/lineage/batch",
    openapi_extra={"requestBody": {"required": True, "content": {otlp.JSON: {"schema": _BATCH}}}},
)
async def report_lineage_batch(request: Request, caller: Caller) -> Json:
    """A list of OpenLineage events. The good ones are kept, and `failed_events` names the rest."""
    each = await intake.take_lineage(caller, await packed_body(request), is_batch=True)
    faults = {place: fault for place, fault in enumerate(each) if fault}
    received, failed = len(each), len(faults)
    summary = {"received": received, "successful": received - failed, "failed": failed}
    return {
        "status": "partial_success" if faults else "success",
        "summary": summary | {"retriable": 0, "non_retriable": failed},
        "failed_events": [
            {"index": n, "reason": why, "retriable": False} for n, why in faults.items()
        ],
    }


@router.get(otlp.PATH)
async def list_traces(caller: Caller, paging: Paging) -> Page[ShownTrace]:
    """The traces and runs of jobs that are still kept, by id, with the steps found in each."""
    return await paging.read(caller, queries.list_traces)


@router.get(otlp.PATH + "/{trace_id}")
async def show_trace(caller: Caller, trace_id: Annotated[Name, Path()]) -> ShownTrace:
    """By a trace's id in hex, or by a job's `runId`."""
    return await caller.read(lambda reader: queries.show_trace(reader, trace_id))
