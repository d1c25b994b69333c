"""An OpenLineage run event as a span. Its run is a trace, and a step in its parent's."""

import re
from typing import Any

from habitus.schemas.steps import Error, Status
from habitus.schemas.times import parse_time
from habitus.schemas.traces import LATEST_MICROSECOND, Span
from habitus.service.traces.error_codes import error_named
from habitus.service.traces.reported import Rejected, Reported, as_name

_STATUSES: dict[str, Status | None] = {
    **dict.fromkeys(("START", "RUNNING", "OTHER")),
    "COMPLETE": "COMPLETED",
    "FAIL": "FAILED",
    "ABORT": "CANCELLED",
}
_PARENTS = ("parent", "parentRun")
_MAP_INDEXES = (("airflow", "taskInstance", "map_index"), ("airflow_mappedTask", "mapIndex"))
_HTTP_STATUS = re.compile(
    r"(?i)\b(?:http|status|error)(?:[ _]?(?:code|error))?\W{0,3}([45]\d\d)\b"
    r"|\b([45]\d\d)\W{0,2}(?:client error|server error|too many requests|service unavailable)"
)
_EXCEPTION = re.compile(r"\b([A-Z]\w{0,90}(?:Error|Exception|Timeout))(?=:|\s*$)", re.MULTILINE)
_READ_OF_A_MESSAGE = 4000  # characters


def is_event(record: Any) -> bool:
    kinds = ("run", "job", "dataset")
    return isinstance(record, dict) and "eventTime" in record and any(k in record for k in kinds)


def add_event(reported: Reported, event: Any) -> bool:
    """False for an event about a job or a dataset alone. Raises `Rejected`."""
    if not isinstance(event, dict):
        raise Rejected("an event is a JSON object")
    time = _microseconds(event.get("eventTime"))
    if event.get("run") is None and "eventType" not in event and is_event(event):
        return False
    kind = str(event.get("eventType") or "OTHER").strip().upper()
    if kind not in _STATUSES:
        raise Rejected(f"eventType: must be one of {', '.join(_STATUSES)}")
    run_id, facets = _required(event, "run", "runId").lower(), _at(event, "run", "facets")
    parent = next(filter(None, (_at(facets, name) for name in _PARENTS)), None)
    parent_id = (as_name(_at(parent, "run", "runId")) or run_id).lower()
    status, copies = _STATUSES[kind], (as_name(_at(facets, *path)) for path in _MAP_INDEXES)
    span = Span(
        id=run_id,
        kind="job",
        parent_id=None if parent_id == run_id else parent_id,
        name=_required(event, "job", "name"),
        instance=next((index for index in copies if index not in (None, "-1")), None),
        start=None if status else time,
        end=time if status else None,
        status=status,
        error=_error(_at(facets, "errorMessage")) if status == "FAILED" else None,
        service=_required(event, "job", "namespace"),
        workflow=as_name(_at(parent, "job", "name")),
    )
    reported.spans[run_id, None].append(span)
    return True


def _at(record: Any, *path: str) -> Any:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _required(event: Any, *path: str) -> str:
    if (name := as_name(_at(event, *path))) is None:
        raise Rejected(f"{'.'.join(path)}: required, as text")
    return name


def _microseconds(written: Any) -> int:
    try:
        time = parse_time(written) * 1000
    except ValueError:
        time = 0
    if not 0 < time <= LATEST_MICROSECOND:
        raise Rejected("eventTime: required, as in 2026-03-02T10:00:00Z")
    return time


def _error(facet: Any) -> Error | None:
    """An HTTP status that its message names, or else the class of its exception."""
    message, trace = (str(_at(facet, name) or "") for name in ("message", "stackTrace"))
    is_pythons = trace.startswith("Traceback")  # which ends with the exception, as others begin
    trace = trace[-_READ_OF_A_MESSAGE:] if is_pythons else trace[:_READ_OF_A_MESSAGE]
    if status := _HTTP_STATUS.search(message := message[:_READ_OF_A_MESSAGE]):
        return error_named(status[1] or status[2])
    classes = _EXCEPTION.findall(trace)[:: -1 if is_pythons else 1] or _EXCEPTION.findall(message)
    return error_named(classes[0]) if classes else None
