"""Reads a Temporal workflow history: a run is a case, and its activities and children are steps."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.attributes import attributes_at, give
from habitus.service.importers.logs.model import (
    DEFAULT_ROLE,
    SECOND,
    Ending,
    Log,
    Options,
    Status,
    Step,
    StepEvent,
    Value,
    dig,
    digest_of,
    error_of,
    loosely,
    text_at,
)
from habitus.service.importers.logs.times import iso_time

_SUFFIX = "EventAttributes"
_MOST_ATTEMPTS = 2**53  # as many as an event may name
_STEPS = {
    "activityTaskScheduled": "activityType.name",
    "startChildWorkflowExecutionInitiated": "workflowType.name",
}
_COMPLETIONS = {"activityTaskCompleted", "childWorkflowExecutionCompleted"}
_FAILURES = {
    "activityTaskFailed",
    "activityTaskTimedOut",
    "startChildWorkflowExecutionFailed",
    "childWorkflowExecutionFailed",
    "childWorkflowExecutionTimedOut",
}
# The Go and Java SDKs write the first, and those built on the Rust core the second.
_LOCAL_ACTIVITY = ("LocalActivity", "core_local_activity")
_ENDINGS: dict[str, Status] = {
    "workflowExecutionCompleted": "COMPLETED",
    "workflowExecutionContinuedAsNew": "COMPLETED",
    "workflowExecutionFailed": "FAILED",
    "workflowExecutionTimedOut": "FAILED",
    "workflowExecutionCanceled": "CANCELLED",
    "workflowExecutionTerminated": "CANCELLED",
}


@dataclass
class Run:
    """One history. `id` is the run's own, and `title` what its case is to be called."""

    id: str
    title: str
    actor: str
    start: int
    end: int
    length: int
    status: Status | None = None
    steps: list[Step] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    attributes: dict[str, Value] = field(default_factory=dict)


def history_in(record: Any) -> list[Any] | None:
    """The record's events, if it is a history."""
    for events in (record, dig(record, "events"), dig(record, "history.events")):
        if isinstance(events, list) and events and dig(events[0], "eventType"):
            return events
    return None


def read_history(events: list[Any], options: Options, place: str) -> Run:
    kind, start = _attributes(events[0])
    if kind != "workflowExecutionStarted":
        raise HabitusError(f"{place}: the history does not begin with WorkflowExecutionStarted")
    time, run_id = _time(events[0], place), _run_id(events)
    title = run_id or text_at(start, "workflowId") or place
    case, actor, role = _identify(start, options, place)
    # Without a run id, only its start tells a run from the others of its workflow.
    run = Run(run_id or f"{title}@{time // SECOND}", case or title, actor, time, time, len(events))
    run.attributes = attributes_at(start, options)
    steps: dict[str, Step] = {}
    for event in events:
        kind, details = _attributes(event)
        # The server's order is the truth: a buffered event can carry an earlier time.
        run.end = max(run.end, _time(event, place))
        if kind in _STEPS and (name := text_at(details, _STEPS[kind])):
            new = steps[text_at(event, "eventId")] = Step(run.title, name, actor, role, run.end)
            new.digest = digest_of(dig(details, "input"))
            continue
        run.skipped[_why_skipped(kind, details)] += 1
        if step := steps.get(text_at(details, "scheduledEventId", "initiatedEventId") or "?"):
            step.later_events += _later_events(step, kind, details, run.end, place)
        if kind in _ENDINGS:
            # Older servers end a failed run as continued, if a retry or a cron run follows it.
            retried = kind == "workflowExecutionContinuedAsNew" and dig(details, "failure")
            run.status = "FAILED" if retried else _ENDINGS[kind]
    run.steps = list(steps.values())
    return run


def add_histories(log: Log, runs: list[Run]) -> None:
    """The cases and their names are the same in whatever order the runs were given."""
    distinct = _without_repeats(runs)
    if repeats := len(runs) - len(distinct):
        log.notes["repeats of a workflow run, which were left out"] += repeats
    names = {}
    for run in sorted(distinct, key=lambda run: (run.start, run.end, run.id, run.length)):
        case, number = run.title, 1
        if case in log.cases:
            case = f"{run.title}#{run.id}"
        while case in log.cases:
            number += 1
            case = f"{run.title}#{run.id}#{number}"
        log.cases.add(case)
        names[id(run)] = case
    for run in distinct:
        case = names[id(run)]
        log.events += run.length
        log.skipped += run.skipped
        give(log, case, run.attributes)
        log.steps += (replace(step, case=case) for step in run.steps)
        log.endings[case] = Ending(run.status, run.end, run.actor)
        if run.status is None:
            log.notes["workflow runs that have not ended, and so teach nothing"] += 1


def _without_repeats(runs: list[Run]) -> list[Run]:
    """A run ends once. Of the exports made before that, the longest stands in for it."""
    ended = {run.id for run in runs if run.status}
    kept: dict[tuple[str, Status | None], Run] = {}
    for run in runs:
        if run.status or run.id not in ended:
            first = kept.setdefault((run.id, run.status), run)
            if run.length > first.length:
                kept[run.id, run.status] = run
    return list(kept.values())


def _run_id(events: list[Any]) -> str:
    """A reset copies the start of another run's history, with any earlier resets and its id."""
    for kind, details in map(_attributes, reversed(events)):
        if kind == "workflowTaskFailed" and (reset := text_at(details, "newRunId")):
            return reset
    return text_at(_attributes(events[0])[1], "originalExecutionRunId")


def _why_skipped(kind: str, details: Any) -> str:
    if kind == "markerRecorded" and dig(details, "markerName") in _LOCAL_ACTIVITY:
        return "with a local activity, which is not read"
    if kind == "nexusOperationScheduled":
        return "with a Nexus operation, which is not read"
    if kind in _STEPS:
        return "with an activity or a child workflow that has no name"
    return "that start no activity or child workflow"


def _identify(start: Any, options: Options, place: str) -> tuple[str, str, str]:
    for need in ("case", "actor", "role"):
        if (path := getattr(options, need)) and not text_at(start, path):
            raise HabitusError(
                f"{place}: the first event's attributes have no {path!r} for --{need}"
            )
    case = text_at(start, options.case) if options.case else ""
    # An SDK's default identity is pid@host, and a restart should not make a new actor.
    starter = re.sub(r"^\d+@|@$", "", text_at(start, "identity")) or "temporal"
    actor = text_at(start, options.actor) if options.actor else starter
    return case, actor, text_at(start, options.role or "workflowType.name") or DEFAULT_ROLE


def _attributes(event: Any) -> tuple[str, Any]:
    """`eventType` has had two spellings, but the name of the attributes only one."""
    for key in event if isinstance(event, dict) else ():
        if key.endswith(_SUFFIX):
            return key.removesuffix(_SUFFIX), event[key]
    return "", {}


def _time(event: Any, place: str) -> int:
    time = iso_time(text_at(event, "eventTime"))
    if time is None:
        raise HabitusError(f"{place}: event {text_at(event, 'eventId')} has no readable eventTime")
    return time


def _later_events(
    step: Step, kind: str, details: Any, time: int, place: str
) -> tuple[StepEvent, ...]:
    attempt = step.later_events[-1].attempt if step.later_events else 1
    if kind in _COMPLETIONS:
        payloads = dig(details, "result.payloads")
        if not (isinstance(payloads, list) and any(dig(one, "data") for one in payloads)):
            step.digest = None  # it is run for what it does, and no cache can stand in for it
        return (StepEvent("step-completed", time, attempt, result=digest_of(payloads)),)
    if kind in _FAILURES:
        return (_failure(details, time, attempt),)
    last = dig(details, "attempt")
    if kind == "activityTaskStarted" and isinstance(last, int) and last > 1:
        if last > _MOST_ATTEMPTS:
            raise HabitusError(f"{place}: an attempt's number is over {_MOST_ATTEMPTS}")
        # A history keeps only the last attempt, and the failure of the one before it.
        failed = StepEvent("step-failed", time, last - 1, _error(dig(details, "lastFailure")))
        return failed._replace(is_timed=False), StepEvent("step-started", time, last)
    return ()


def _failure(details: Any, time: int, attempt: int) -> StepEvent:
    failure = dig(details, "failure")
    is_permanent = dig(failure, "applicationFailureInfo.nonRetryable") is True or (
        "nonretryable" in loosely(text_at(details, "retryState"))
    )
    return StepEvent("step-failed", time, attempt, _error(failure), is_permanent=is_permanent)


def _error(failure: Any) -> dict[str, str]:
    code = "timeout" if dig(failure, "timeoutFailureInfo") else ""
    return error_of(
        text_at(failure, "applicationFailureInfo.type") or code, text_at(failure, "message")
    )
