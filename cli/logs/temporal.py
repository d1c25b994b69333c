"""Reads a Temporal workflow history: a run is a case, and its activities and children are steps."""

import re
from typing import Any

from habitus.cli.logs.model import DEFAULT_ROLE, Ending, Log, Options, Sequel, Status, Step
from habitus.cli.logs.records import dig, error_of, text_at
from habitus.cli.logs.times import iso_time
from habitus.schemas.errors import HabitusError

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
_ENDINGS: dict[str, Status] = {
    "workflowExecutionCompleted": "COMPLETED",
    "workflowExecutionContinuedAsNew": "COMPLETED",
    "workflowExecutionFailed": "FAILED",
    "workflowExecutionTimedOut": "FAILED",
    "workflowExecutionCanceled": "CANCELLED",
    "workflowExecutionTerminated": "CANCELLED",
}


def history_in(record: Any) -> list[Any] | None:
    """The record's events, if it is a history."""
    for events in (record, dig(record, "events"), dig(record, "history.events")):
        if isinstance(events, list) and events and dig(events[0], "eventType"):
            return events
    return None


def add_history(log: Log, events: list[Any], options: Options, place: str) -> None:
    kind, start = _attributes(events[0])
    if kind != "workflowExecutionStarted":
        raise HabitusError(f"{place}: the history does not begin with WorkflowExecutionStarted")
    case, actor, role = _identify(start, options, place)
    if case in log.endings:
        log.notes["repeats of a workflow run, which were left out"] += 1
        return
    steps: dict[str, Step] = {}
    status: Status | None = None
    time = _time(events[0], place)
    for event in events:
        kind, details = _attributes(event)
        # The server's order is the truth: a buffered event can carry an earlier time.
        time = max(time, _time(event, place))
        if kind in _STEPS and (name := text_at(details, _STEPS[kind])):
            steps[text_at(event, "eventId")] = Step(case, name, actor, role, time)
            continue
        log.skipped["that start no activity or child workflow"] += 1
        if step := steps.get(text_at(details, "scheduledEventId", "initiatedEventId") or "?"):
            step.sequels += _sequels(step, kind, details, time, place)
        status = _ENDINGS.get(kind, status)
    log.events += len(events)
    log.cases.add(case)
    log.steps += steps.values()
    log.endings[case] = Ending(status, time, actor)
    if status is None:
        log.notes["workflow runs that have not ended, and so teach nothing"] += 1


def _identify(start: Any, options: Options, place: str) -> tuple[str, str, str]:
    for need in ("case", "actor", "role"):
        if (path := getattr(options, need)) and not text_at(start, path):
            raise HabitusError(
                f"{place}: the first event's attributes have no {path!r} for --{need}"
            )
    case = text_at(start, options.case or "originalExecutionRunId", "workflowId") or place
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


def _sequels(step: Step, kind: str, details: Any, time: int, place: str) -> tuple[Sequel, ...]:
    attempt = step.sequels[-1].attempt if step.sequels else 1
    if kind in _COMPLETIONS:
        return (Sequel("step-completed", time, attempt),)
    if kind in _FAILURES:
        return (Sequel("step-failed", time, attempt, _error(dig(details, "failure"))),)
    last = dig(details, "attempt")
    if kind == "activityTaskStarted" and isinstance(last, int) and last > 1:
        if last > _MOST_ATTEMPTS:
            raise HabitusError(f"{place}: an attempt's number is over {_MOST_ATTEMPTS}")
        # A history keeps only the last attempt, and the failure of the one before it.
        failed = Sequel("step-failed", time, last - 1, _error(dig(details, "lastFailure")))
        return failed, Sequel("step-started", time, last)
    return ()


def _error(failure: Any) -> dict[str, str]:
    code = "timeout" if dig(failure, "timeoutFailureInfo") else ""
    return error_of(
        text_at(failure, "applicationFailureInfo.type") or code, text_at(failure, "message")
    )
