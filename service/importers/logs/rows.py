"""What tables and XES share: which column holds what, and how rows become steps.

The XES keys are preferred, and then the headers of Disco, pm4py, bupaR and ProM.
"""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs import outcomes
from habitus.service.importers.logs.columns import Columns
from habitus.service.importers.logs.formats import not_understood
from habitus.service.importers.logs.model import (
    DEFAULT_ROLE,
    NO_VALUE,
    NOBODY,
    SECOND,
    Log,
    Options,
    Step,
    listed,
    loosely,
    normalise,
)
from habitus.service.importers.logs.outcomes import Attempt, Outcomes, Report
from habitus.service.importers.logs.times import Written, read_column

REQUIRED = ("case", "step", "time")
TELLING = (*REQUIRED, "actor")  # a row that names two of these is a header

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
# Those of tables of jobs and tasks, for a need that none of the others meets.
_JOB_HEADERS = {
    "case": "run id, dag run id, flow run id, workflow run id, execution id, workflow id, job id",
    "step": "task id, task key, job name, job",
    "time": "started at, ended at, finished at, completed at, created at",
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
    # Beside org: keys, a plain `role` or `group` is just another attribute, as it is in XES.
    has_keys = {"orgresource", "orgrole", "orggroup"}.intersection(map(loosely, header))
    places = _find(header, _HEADERS | _ORGANISATION_KEYS if has_keys else _HEADERS, options)
    if options.role:
        places.pop("group", None)
    return places


def find_job_columns(header: list[str], options: Options) -> dict[str, int]:
    """The same by the headers of tables of jobs. A start or an end will do for the time."""
    places = _find(header, outcomes.HEADERS | _JOB_HEADERS, options)
    if not options.time and (time := places.get("start", places.get("end"))) is not None:
        places.setdefault("time", time)
    return places


def _find(header: list[str], headers: Mapping[str, str], options: Options) -> dict[str, int]:
    exact = [normalise(cell) for cell in header]
    loose = [loosely(cell) for cell in exact]
    places = {}
    for need, usual in headers.items():
        named = getattr(options, need, None)
        if named and normalise(named) in exact:
            places[need] = exact.index(normalise(named))
            continue
        for wanted in map(loosely, [named] if named else usual.split(",")):
            if wanted and wanted in loose:
                places[need] = loose.index(wanted)
                break
    return places


def is_usual_header(header: str) -> bool:
    """Exports often have a case, step or actor twice: under its XES key, and under its old name."""
    usual = (name for need in (*TELLING, "lifecycle") for name in _HEADERS[need].split(","))
    return loosely(header) in map(loosely, usual)


def is_from_bupar(header: list[str]) -> bool:
    return any(normalise(cell).casefold() in _BUPAR_ONLY for cell in header)


def require(
    found: Iterable[str], needs: Iterable[str], options: Options, header: Iterable[str], name: str
) -> None:
    """Refuse a log that lacks a column that is needed, or that the user named."""
    known = _HEADERS | outcomes.HEADERS
    named = {need: column for need in known if (column := getattr(options, need, None))}
    met = set(found)
    if not (missing := [need for need in dict.fromkeys([*named, *needs]) if need not in met]):
        return
    if (first := missing[0]) in named:
        fault = f"has no column {named[first]!r} for --{first}"
    else:
        flags = ", ".join(f"--{need}" for need in missing)
        fault = f"has no column known to hold the {', '.join(missing)}: name it with {flags}"
    # With so few known columns, it may be no table at all.
    error = not_understood if len(met.intersection(TELLING)) < 2 else HabitusError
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


def add_rows(
    log: Log, rows: Iterable[Row], columns: Columns, options: Options, name: str
) -> list[Attempt]:
    """Returns the rows that say how their steps went, to be settled once all files are read."""
    steps: list[Step] = []
    written: list[Written] = []
    reports: list[Report] = []
    for row in rows:
        step = _step(log, row)
        if case := normalise(row.case):
            columns.add((row.line, case, step), row.cells, row.shared)
        if step is not None:
            steps.append(step)
            written.append((row.line, row.time))
            if headers := columns.layout.outcomes:
                reports.append(outcomes.report_of(row.line, step, row.cells, headers))
    has_actors = any(step.role for step in steps)
    if has_actors:
        skipped = skip_unowned(log, steps)
    else:
        skipped = _footers(log, steps, written, {id(one.step) for one in reports if one.cells})
    reports = [report for report in reports if id(report.step) not in skipped]
    told = _outcomes(log, reports, columns, options, name, has_actors)
    if told and (idle := {id(one.step) for one in reports if told.state(one) == "not run"}):
        log.skipped["whose step did not run"] += len(idle)
        skipped |= idle
    columns.skip(skipped)
    written = [time for step, time in zip(steps, written, strict=True) if id(step) not in skipped]
    steps = [step for step in steps if id(step) not in skipped]
    for step, time in zip(steps, read_column(written, options, name), strict=True):
        step.time = _UNTIMED if time is None else time
    untimed = {id(step) for step in steps if step.time == _UNTIMED}
    _place_untimed(log, steps)
    reports = [report for report in reports if id(report.step) not in skipped]
    attempts = list(told.attempts(reports, untimed)) if told else []
    log.steps += steps
    columns.finish()
    return attempts


def skip_unowned(log: Log, steps: list[Step]) -> set[int]:
    """Where some steps have an actor, the others are skipped. Returns their ids."""
    unowned = [step for step in steps if not step.role]
    for step in unowned:
        log.skipped["with no actor"] += 1
        log.unowned.setdefault(step.name, set()).add(step.case)
    return set(map(id, unowned))


def _footers(log: Log, steps: list[Step], times: list[Written], told: set[int]) -> set[int]:
    """With no actor to miss, a total is known by a case of its own, and no time or outcome."""
    sizes, footers = Counter(step.case for step in steps), set()
    for step, (_, time) in zip(reversed(steps), reversed(times), strict=True):
        if time.strip() or sizes[step.case] > 1 or id(step) in told:
            break
        footers.add(id(step))
    if not footers or not any(time.strip() for _, time in times):
        return set()
    log.skipped["at the end with no time, as in a total"] += len(footers)
    return footers


def _outcomes(
    log: Log, reports: list[Report], columns: Columns, options: Options, name: str, has_actors: bool
) -> Outcomes | None:
    """A process log's `status` is seldom its steps', so there it is read only if that is asked."""
    if not (headers := columns.layout.outcomes):
        return None
    told = Outcomes(headers, options, name)
    if not outcomes.is_asked_for(options):
        need = "outcome" if "outcome" in headers else "error"
        why_not, column = told.why_not(reports), normalise(headers[need])
        if has_actors and not columns.layout.is_of_jobs:
            log.unread_outcomes = None if why_not else f"--{need} {shlex.quote(column)}"
            return None
        if why_not:
            log.warnings.append(f"{column} is not read as the steps' {need}: {why_not}")
            return None
    log.warnings += told.drop_unreadable(reports)
    headers = told.headers
    read = ", ".join(f"--{need} {shlex.quote(normalise(one))}" for need, one in headers.items())
    if (warning := f"how each step went is read as with {read}") not in log.warnings:
        log.warnings.append(warning)
    columns.use(headers.values())
    return told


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
            return Step(case, name, NOBODY, "", _UNTIMED)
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
