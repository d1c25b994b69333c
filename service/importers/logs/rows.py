"""What CSV and XES share: which column holds what, and how rows become steps.

The XES keys are preferred, and then the headers of Disco, pm4py, bupaR and ProM.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.columns import Columns
from habitus.service.importers.logs.formats import not_understood
from habitus.service.importers.logs.model import (
    DEFAULT_ROLE,
    NO_VALUE,
    SECOND,
    Log,
    Options,
    Step,
    listed,
    loosely,
    normalise,
)
from habitus.service.importers.logs.times import Written, iso_time, read_times

REQUIRED = ("case", "step", "time", "actor")

# In the order of preference. Case, spaces and punctuation do not count.
_HEADERS = {
    "case": "case:concept:name, case id, case, case name, case key, case number, trace id, trace",
    "step": "concept:name, event concept:name, activity, activity name, activity id, step, "
    "step name, task, task name, event name, event, ocel:activity",
    "time": "time:timestamp, event time:timestamp, complete timestamp, timestamp, complete time, "
    "end timestamp, end time, event time, date time, time, end date, complete, end, "
    "start timestamp, start time, start date, start, dd-MM-yyyy:HH.mm, date, ocel:timestamp",
    "actor": "org:resource, event org:resource, resource, resource id, resource name, actor, "
    "actor id, originator, performer, user, user id",
    "role": "org:role, event org:role, role, role id",
    "group": "org:group, event org:group, group",
    "lifecycle": "lifecycle:transition, event lifecycle:transition, lifecycle, lifecycle id, "
    "registration type",
    "date": "date",
}
_ORGANISATION_KEYS = {"role": "org:role, event org:role", "group": "org:group, event org:group"}
_BUPAR_ONLY = frozenset({".order", "activity_instance_id", "lifecycle_id", "case_concept_name"})

_OTHER_TRANSITIONS = frozenset(
    {"schedule", "assign", "reassign", "start", "suspend", "resume", "withdraw", "unknown"}
    | {"autoskip", "manualskip", "ate_abort", "pi_abort"}
)
_UNTIMED = -(1 << 62)


def find_columns(header: list[str], options: Options) -> dict[str, int]:
    """The place of each need that this row, taken as the header, can meet."""
    exact = [normalise(cell) for cell in header]
    loose = [loosely(cell) for cell in exact]
    places = {}
    # Beside org: keys, a plain `role` or `group` is just another attribute, as it is in XES.
    has_keys = {"orgresource", "orgrole", "orggroup"}.intersection(loose)
    for need, usual in (_HEADERS | _ORGANISATION_KEYS if has_keys else _HEADERS).items():
        named = getattr(options, need, None)
        if named and normalise(named) in exact:
            places[need] = exact.index(normalise(named))
            continue
        for wanted in map(loosely, [named] if named else usual.split(",")):
            if wanted and wanted in loose:
                places[need] = loose.index(wanted)
                break
    if options.role:
        places.pop("group", None)
    return places


def is_usual_header(header: str) -> bool:
    """Exports often have a case, step or actor twice: under its XES key, and under its old name."""
    usual = (name for need in (*REQUIRED, "lifecycle") for name in _HEADERS[need].split(","))
    return loosely(header) in map(loosely, usual)


def is_from_bupar(header: list[str]) -> bool:
    return any(normalise(cell).casefold() in _BUPAR_ONLY for cell in header)


def require(
    found: Iterable[str], needs: Iterable[str], options: Options, header: Iterable[str], name: str
) -> None:
    """Refuse a log that lacks a column that is needed, or that the user named."""
    named = {need: column for need in _HEADERS if (column := getattr(options, need, None))}
    met = set(found)
    if not (missing := [need for need in dict.fromkeys([*named, *needs]) if need not in met]):
        return
    if (first := missing[0]) in named:
        fault = f"has no column {named[first]!r} for --{first}"
    else:
        flags = ", ".join(f"--{need}" for need in missing)
        fault = f"has no column known to hold the {', '.join(missing)}: name it with {flags}"
    # With so few known columns, it may be no table at all.
    error = not_understood if len(met.intersection(REQUIRED)) < 2 else HabitusError
    raise error(f"{name} {fault} (it has: {listed(header)})")


class Row(NamedTuple):
    """`cells` are all of its own, by header, and `shared` those of its trace."""

    line: int
    case: str
    step: str
    time: str
    actor: str
    role: str
    group: str
    lifecycle: str
    cells: Mapping[str, str]
    shared: Mapping[str, str]


def add_rows(log: Log, rows: Iterable[Row], columns: Columns, options: Options, name: str) -> None:
    first = len(log.steps)
    written: list[Written] = []
    waiting: list[Step] = []
    for row in rows:
        step = _step(log, row)
        if case := normalise(row.case):
            columns.add((row.line, case, step), row.cells, row.shared)
        if step is None:
            continue
        log.steps.append(step)
        if not options.time_format and (time := iso_time(row.time)) is not None:
            step.time = time
        elif (text := normalise(row.time)).lower() not in NO_VALUE:
            written.append((row.line, text))
            waiting.append(step)
    for step, time in zip(waiting, read_times(written, options, name), strict=True):
        step.time = time
    _place_untimed(log, log.steps[first:])
    columns.finish()


def _step(log: Log, row: Row) -> Step | None:
    case, name, actor = normalise(row.case), normalise(row.step), normalise(row.actor)
    lifecycle = normalise(row.lifecycle)
    log.events += 1
    if case:
        log.cases.add(case)
    if lifecycle.lower() in _OTHER_TRANSITIONS:
        log.skipped[f"with the lifecycle {lifecycle.lower()}"] += 1
    elif not (case and name):
        log.skipped[f"with no {'step' if case else 'case'}"] += 1
    else:
        if lifecycle and lifecycle.lower() != "complete":
            name = normalise(f"{name}+{lifecycle}")
        if not actor:
            log.skipped["with no actor"] += 1
            log.unowned.setdefault(name, set()).add(case)
            return None
        if actor.lower() in NO_VALUE:
            log.notes[f"events whose actor is {actor!r}, which is read as a name"] += 1
        return Step(
            case, name, actor, normalise(row.role) or normalise(row.group) or DEFAULT_ROLE, _UNTIMED
        )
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
