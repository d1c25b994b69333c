"""Files of OpenTelemetry's spans and OpenLineage's events. A trace may be spread over several."""

import io
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import to_builtins

from habitus.memory.traces.assembly import assemble_all
from habitus.memory.traces.runs import ObservedRun, ObservedStep
from habitus.schemas.errors import HabitusError, Refusal
from habitus.service.importers.logs.attributes import give
from habitus.service.importers.logs.model import Ending, Log, Options, Step, StepEvent, dig
from habitus.service.traces import console_json, lineage, otlp_json, otlp_protobuf
from habitus.service.traces.conventions import Conventions
from habitus.service.traces.lenient_json import parse_leniently
from habitus.service.traces.reported import Rejected, Reported
from habitus.service.traces.spans import Allowance, OtelSpan
from habitus.service.traces.unpacking import unpack

# A request's field 1, its length, and a field of that. The Collector puts four bytes before each.
_PROTOBUF = re.compile(rb"(?s)([\0-\7]...)?\n[\x80-\xff]{0,4}[\1-\x7f](?=[\n\x12]).*?\x12")
_ZSTD_MESSAGES = re.compile(rb"(?s)[\0-\7]...\x28\xb5\x2f\xfd")
_LARGEST_REQUEST = 256 << 20  # bytes, once it is unpacked
_WRAPPERS = ("trace", "result")  # of Tempo's and Jaeger's query APIs


def is_protobuf(head: bytes) -> bool:
    return bool(_PROTOBUF.match(head) or _ZSTD_MESSAGES.match(head))


class Traces:
    """Digests never leave this process, so they need no key."""

    def __init__(self, log: Log, options: Options) -> None:
        self._log, self._options, self._reported = log, options, Reported()
        self._conventions = Conventions(b"", options.actor, options.role, options.attributes or ())
        self.records = 0  # of JSON, so far

    def read_protobuf(self, stream: io.BufferedReader, name: str) -> bool:
        """Whether the file has a span."""
        before = len(self._reported)
        is_packed = bool(_ZSTD_MESSAGES.match(stream.peek()))
        for request in _requests(stream, name):
            self._add_spans(_spans_in(request, is_packed), name)
        return len(self._reported) > before

    def add(self, record: Any, place: str) -> bool:
        """False if the record is of neither protocol."""
        held = (record, *(dig(record, wrapper) for wrapper in _WRAPPERS))
        # Marquez lists them under `events`.
        listed = record if isinstance(record, list) else dig(record, "events")
        if request := next(filter(otlp_json.is_request, held), None):
            self._add_spans(otlp_json.read_spans(request, _no_limit()), place)
        elif console_json.is_span(record):
            self._add_spans([console_json.read_span(record)], place)
        elif lineage.is_event(record):
            self._add_lineage([record], place)
        elif isinstance(listed, list) and any(map(lineage.is_event, listed)):
            self._add_lineage(listed, place)
        elif dig(record, "resourceMetrics") or dig(record, "resourceLogs"):
            self._log.notes["requests of metrics or logs, which are passed over"] += 1
        else:
            return False
        self.records += 1
        return True

    def finish(self) -> None:
        log, reported = self._log, self._reported
        log.events += len(reported) + reported.rejected.total()
        log.skipped.update({f"for {cause}": number for cause, number in reported.rejected.items()})
        runs = [run for _, run in assemble_all(reported.events("", math.inf)) if run]
        for run in sorted(runs, key=lambda run: (run.start, run.id)):
            _add_run(log, run)
        if len(reported) and not runs:
            log.skipped["in traces that have no step"] += len(reported)
        if self._options.actor and runs and not any(person for _, person in reported.spans):
            raise HabitusError(f"no span has the attribute {self._options.actor!r} for --actor")

    def _add_spans(self, spans: Iterable[OtelSpan | Rejected], place: str) -> None:
        self._refuse_options(place, "case", "time")
        try:
            self._conventions.add(self._reported, spans)
        except Refusal as refusal:
            raise HabitusError(f"{place}: {refusal.detail}") from None

    def _add_lineage(self, events: list[Any], place: str) -> None:
        self._refuse_options(place, "case", "time", "actor", "role")
        for event in events:
            try:
                if not lineage.add_event(self._reported, event):
                    self._reported.rejected["being about a job or a dataset, and no run"] += 1
            except Rejected as fault:
                self._reported.rejected[str(fault)] += 1

    def _refuse_options(self, place: str, *names: str) -> None:
        for name in (*names, "step", "lifecycle"):
            if getattr(self._options, name):
                raise HabitusError(f"{place}: its protocol says what --{name} would")


def _no_limit() -> Allowance:
    return Allowance(math.inf, math.inf)


def _spans_in(request: bytes, is_packed: bool) -> Iterator[OtelSpan | Rejected]:
    """With `compression: zstd`, the Collector packs each request by itself, in either format."""
    if is_packed and (request := unpack(request, "zstd", _LARGEST_REQUEST)).startswith(b"{"):
        yield from otlp_json.read_spans(parse_leniently(request), _no_limit())
    else:
        yield from otlp_protobuf.read_spans(request, _no_limit())


def _requests(stream: io.BufferedReader, name: str) -> Iterator[bytes]:
    if stream.peek().startswith(b"\n"):
        yield stream.read()
    data = io.BytesIO(stream.read())
    while prefix := data.read(4):
        if len(request := data.read(size := int.from_bytes(prefix))) < size or len(prefix) < 4:
            raise HabitusError(f"{name}: its last request is cut short")
        yield request


def _add_run(log: Log, run: ObservedRun) -> None:
    log.cases.add(run.id)
    log.workflows[run.id] = run.workflow
    log.endings[run.id] = Ending(run.status, run.end, run.user_id)
    log.steps += (_step(run, step) for step in run.steps)
    give(log, run.id, {name: value for name, value in run.attributes.items() if value is not None})
    if run.status is None:
        log.notes["traces or runs with no end, which are left out of the guidance"] += 1


def _step(run: ObservedRun, step: ObservedStep) -> Step:
    events = []
    for number, attempt in enumerate(step.attempts, 1):
        if number > 1:
            events.append(StepEvent("step-started", attempt.start, number))
        if attempt.status == "FAILED":
            error = to_builtins(attempt.error) or {}
            events.append(StepEvent("step-failed", attempt.end, number, error))
        elif attempt.status == "COMPLETED":
            events.append(StepEvent("step-completed", attempt.end, number, tokens=attempt.tokens))
    return Step(
        *(run.id, step.name, run.user_id, step.role, step.attempts[0].start),
        later_events=tuple(events),
        plugin=step.plugin,
        effect=step.effect,
        digest=step.digest,
    )
