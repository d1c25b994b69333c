"""Turns the rows of a table, or the events of an XES file, into steps."""

from collections.abc import Iterable
from typing import NamedTuple

from habitus.service.importers.logs.model import DEFAULT_ROLE, SECOND, Log, Options, Step, tidy
from habitus.service.importers.logs.times import Written, iso_time, read_times

_OTHER_TRANSITIONS = frozenset(
    {"schedule", "assign", "reassign", "start", "suspend", "resume", "withdraw", "unknown"}
    | {"autoskip", "manualskip", "ate_abort", "pi_abort"}
)
_NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none"})
_UNTIMED = -(1 << 62)


class Row(NamedTuple):
    line: int
    case: str
    step: str
    time: str
    actor: str
    role: str
    group: str
    lifecycle: str


def add_rows(log: Log, rows: Iterable[Row], options: Options, name: str) -> None:
    first = len(log.steps)
    written: list[Written] = []
    waiting: list[Step] = []
    for row in rows:
        if (step := _step(log, row)) is None:
            continue
        log.steps.append(step)
        if not options.time_format and (time := iso_time(row.time)) is not None:
            step.time = time
        elif (text := tidy(row.time)).lower() not in _NO_VALUE:
            written.append((row.line, text))
            waiting.append(step)
    for step, time in zip(waiting, read_times(written, options, name), strict=True):
        step.time = time
    _place_untimed(log, log.steps[first:])


def _step(log: Log, row: Row) -> Step | None:
    case, name, actor = tidy(row.case), tidy(row.step), tidy(row.actor)
    lifecycle = tidy(row.lifecycle)
    log.events += 1
    if case:
        log.cases.add(case)
    if lifecycle.lower() in _OTHER_TRANSITIONS:
        log.skipped[f"with the lifecycle {lifecycle.lower()}"] += 1
    elif not (case and name):
        log.skipped[f"with no {'step' if case else 'case'}"] += 1
    else:
        if lifecycle and lifecycle.lower() != "complete":
            name = tidy(f"{name}+{lifecycle}")
        if not actor:
            log.skipped["with no actor"] += 1
            log.unowned.setdefault(name, set()).add(case)
            return None
        if actor.lower() in _NO_VALUE:
            log.notes[f"events whose actor is {actor!r}, which is read as a name"] += 1
        return Step(case, name, actor, tidy(row.role) or tidy(row.group) or DEFAULT_ROLE, _UNTIMED)
    return None


def _place_untimed(log: Log, steps: list[Step]) -> None:
    """A step with no time stays behind the one before it in its case, or else leads its case."""
    if not (untimed := sum(step.time == _UNTIMED for step in steps)):
        return
    log.notes["events with no time, which keep their place in the file"] += untimed
    latest = {step.case: step.time for step in reversed(steps) if step.time != _UNTIMED}
    previous = min(latest.values(), default=0)
    for step in steps:
        if step.time == _UNTIMED:
            step.time = latest.get(step.case, previous + SECOND)
        previous = latest[step.case] = step.time
