"""How each step of a table of jobs or tasks went: its outcome, its attempt and its duration."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from habitus.schemas.errors import HabitusError
from habitus.schemas.steps import StepEffect
from habitus.service.importers.logs.calls import error_in
from habitus.service.importers.logs.model import (
    NO_VALUE,
    SECOND,
    Ending,
    Log,
    Options,
    Status,
    Step,
    StepEvent,
    error_of,
    loosely,
    normalise,
)
from habitus.service.importers.logs.numbers import read_number
from habitus.service.importers.logs.times import read_column

# In the order of preference. Case, spaces and punctuation do not count.
HEADERS = {
    "outcome": "result state, state, status, outcome, result, state type, task state, task status, "
    "job status, status code, exit code, success",
    "error": "error code, error type, error, error message, exception",
    "attempt": "try number, attempt, attempt number, attempts, try, run count",
    "start": "start timestamp, start time, start date, started at, start, started",
    "end": "complete timestamp, end timestamp, end time, end date, ended at, finished at, "
    "completed at, end, finished",
    "duration": "duration, duration seconds, duration s, duration ms, elapsed",
    "dependency": "plugin",
    "effect": "effect, http method, method",
}

State = Literal["completed", "failed", "cancelled", "running", "not run"]
_WORDS: dict[State, str] = {
    "completed": "success successful succeeded ok complete completed done finished passed",
    "failed": "failed failure fail error errored crashed timeout timedout upforretry retrying",
    "cancelled": "cancelled canceled aborted killed terminated shutdown",
    "running": "running inprogress started deferred restarting upforreschedule",
    "not run": "skipped upstreamfailed upstreamcanceled removed scheduled queued pending excluded",
}
_STATES = {word: state for state, words in _WORDS.items() for word in words.split()}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EFFECTS: dict[str, StepEffect] = {"read": "read", "idempotent": "idempotent", "write": "write"}
_EFFECTS |= {"get": "read", "head": "read", "put": "idempotent", "delete": "idempotent"}
_EFFECTS |= {"post": "write", "patch": "write"}

_WHOLE = re.compile(r"(-?\d{1,9})(?:\.0+)?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,5}) days?,? )?(\d{1,5}):(\d\d):(\d\d(?:\.\d+)?)", re.ASCII)
_ISO_SECONDS = re.compile(r"PT(\d{1,9}(?:\.\d+)?)S|P0D", re.ASCII)
_IN_MILLISECONDS = re.compile(r"(?i:[\W_]ms|milli(second)?s)\W*$|[a-z]Ms$")
_NAMED_ERROR = re.compile(r"([A-Za-z_][\w.]*)(?::\s+(.*))?")
_CAUSES = {
    "TIMEOUT": re.compile(r"\btimed? ?out\b", re.IGNORECASE),
    "CONNECTION": re.compile(r"\bconnection (refused|reset|aborted|error)\b", re.IGNORECASE),
}
_LONGEST_SECONDS = 1e9


class Report(NamedTuple):
    """A row's step, and its cell for each of `HEADERS` that the table has."""

    line: int
    step: Step
    cells: dict[str, str]


@dataclass(slots=True)
class Attempt:
    step: Step
    state: State | None
    number: int | None
    ended: StepEvent


def is_asked_for(options: Options) -> bool:
    return any(getattr(options, need) for need in HEADERS)


def report_of(line: int, step: Step, row: Mapping[str, str], headers: Mapping[str, str]) -> Report:
    cells = {need: normalise(row[header]) for need, header in headers.items()}
    if _TRUTHS.get(cells.get("error", "").lower()) is False:
        del cells["error"]
    return Report(line, step, {k: v for k, v in cells.items() if v.lower() not in NO_VALUE})


class Outcomes:
    """One file's. `headers` has the column of each need."""

    def __init__(self, headers: Mapping[str, str], options: Options, name: str) -> None:
        self.headers, self._options, self._name = dict(headers), options, name

    def why_not(self, reports: list[Report]) -> str | None:
        """Why a column that only has a usual name is not taken for the steps' outcomes."""
        states: defaultdict[str, set[State | None]] = defaultdict(set)
        steps: defaultdict[str, set[str]] = defaultdict(set)
        try:
            for report in reports:
                states[report.step.case].add(self.state(report))
                steps[report.step.case].add(report.step.name)
        except HabitusError:
            return "not all of its values are outcomes"
        if all(seen == {None} for seen in states.values()):
            return "it is empty"
        is_the_cases = all(len(seen) == 1 for seen in states.values()) and any(
            seen == {"failed"} and len(steps[case]) > 1 for case, seen in states.items()
        )
        return "it is the same for all steps of a case" if is_the_cases else None

    def drop_unreadable(self, reports: list[Report]) -> Iterator[str]:
        """A column that nobody named does not stop the import. Yields what is wrong with each."""
        readers = {"attempt": self._number, "duration": self._duration, "effect": self._effect}
        for need in ("start", "end", *readers):
            if need not in self.headers or getattr(self._options, need):
                continue
            try:
                list(map(readers[need], reports) if need in readers else self._times(reports, need))
            except HabitusError as error:
                yield f"{normalise(self.headers.pop(need))} is not read as the {need}. {error}"
                for report in reports:
                    report.cells.pop(need, None)

    def state(self, report: Report) -> State | None:
        if "outcome" not in self.headers:
            return "failed" if "error" in report.cells else "completed"
        if (text := report.cells.get("outcome")) is None:
            return "failed" if "error" in report.cells else None
        header, whole = loosely(self.headers["outcome"]), _WHOLE.fullmatch(text)
        word = whole[1] if whole else loosely(text)
        if whole and header.endswith(("exitcode", "returncode")):
            return "failed" if int(word) else "completed"
        if whole and 200 <= int(word) < 600:
            return "failed" if int(word) >= 400 else "completed"
        # 0 and 1 could mean either, but for the column's name.
        if word in _TRUTHS and (says := re.search("(fail|error)|succe|^(is)?ok$", header)):
            return "failed" if _TRUTHS[word] == bool(says[1]) else "completed"
        if word not in _STATES:
            raise self._fault(report, "outcome", "write success, failed, skipped or the like")
        return _STATES[word]

    def attempts(self, reports: list[Report], untimed: set[int]) -> Iterator[Attempt]:
        """Moves each step to its start. `untimed` has the ids of those that had no time."""
        starts, ends = self._times(reports, "start"), self._times(reports, "end")
        for report, start, end in zip(reports, starts, ends, strict=True):
            step, state, duration = report.step, self.state(report), self._duration(report)
            is_timed = id(step) not in untimed or start is not None or end is not None
            if start is None:
                start = step.time if end is None else min(end - duration, step.time)
                if end is not None and id(step) in untimed:
                    start = end - duration
            step.time = start
            if plugin := report.cells.get("dependency"):
                step.plugin = plugin
                step.name = f"{plugin}_{step.name.removeprefix(f'{plugin}_')}"
            step.effect = self._effect(report)
            ended = StepEvent(
                "step-failed" if state == "failed" else "step-completed",
                start + duration if end is None else max(start, end),
                1,
                _error(report.cells) if state == "failed" else None,
                is_timed=is_timed,
            )
            yield Attempt(step, state, self._number(report), ended)

    def _times(self, reports: list[Report], need: str) -> list[int | None]:
        written = [(report.line, report.cells.get(need, "")) for report in reports]
        return read_column(written, self._options, self._name)

    def _duration(self, report: Report) -> int:
        """In microseconds. A start and an end have the last word."""
        text = report.cells.get("duration")
        if text is None or {"start", "end"} <= report.cells.keys():
            return 0
        if clock := _CLOCK.fullmatch(text):
            days, hours, minutes, rest = map(float, clock.groups("0"))
            return round((((days * 24 + hours) * 60 + minutes) * 60 + rest) * SECOND)
        if iso := _ISO_SECONDS.fullmatch(text):
            return round(float(iso[1] or 0) * SECOND)
        mark = self._options.decimal_mark
        number = read_number(text, mark or ".")
        if number is None and mark is None:
            number = read_number(text, ",")
        if number is not None and _IN_MILLISECONDS.search(self.headers["duration"]):
            number /= 1000
        if number is None or not 0 <= number < _LONGEST_SECONDS:
            raise self._fault(report, "duration", "write seconds, or hours:minutes:seconds")
        return round(number * SECOND)

    def _number(self, report: Report) -> int | None:
        if (text := report.cells.get("attempt")) is None:
            return None
        if not (whole := _WHOLE.fullmatch(text)):
            raise self._fault(report, "attempt", "write a whole number")
        return int(whole[1])

    def _effect(self, report: Report) -> StepEffect | None:
        if (text := report.cells.get("effect")) and text.lower() not in _EFFECTS:
            raise self._fault(report, "effect", "write read, idempotent, write or an HTTP method")
        return _EFFECTS[text.lower()] if text else None

    def _fault(self, report: Report, need: str, fix: str) -> HabitusError:
        return HabitusError(
            f"{self._name}, line {report.line}: cannot read the {need} "
            f"{report.cells[need][:60]!r} in the column {self.headers[need]!r}: {fix}"
        )


def _error(cells: Mapping[str, str]) -> dict[str, str]:
    """Its code is an HTTP status, the name of an exception, or a cause that its words give."""
    text, outcome = cells.get("error", ""), cells.get("outcome", "")
    named = _NAMED_ERROR.fullmatch(text)
    for part in (outcome, text, (named and named[2]) or ""):
        if status := (error_in(part, True) or {}).get("code", "").strip():
            return error_of(status, text)
    for code, cause in _CAUSES.items():
        if cause.search(f"{outcome} {text}".replace("_", " ")):
            return error_of(code, text)
    return error_of(named[1].rpartition(".")[2] if named else "", text)


def settle(log: Log, attempts: Iterable[Attempt]) -> None:
    """Joins each step's attempts, and ends the cases. Both may span files."""
    retries: set[int] = set()
    in_order = sorted(attempts, key=lambda one: (one.step.case, one.step.time, one.number or 0))
    for case, group in groupby(in_order, attrgetter("step.case")):
        own = list(group)
        states = _join(own, retries)
        status: Status | None = "CANCELLED" if "cancelled" in states else "COMPLETED"
        status = None if "running" in states else "FAILED" if "failed" in states else status
        log.endings[case] = Ending(status, max(one.ended.time for one in own), own[0].step.actor)
        if status is None:
            log.notes["cases with a step that is still running, which teach nothing"] += 1
    log.steps = [step for step in log.steps if id(step) not in retries]


def _join(attempts: list[Attempt], retries: set[int]) -> set[State | None]:
    """Gives each step of one case its events. Returns the states that the steps were left in."""
    failed: defaultdict[str, deque[tuple[Attempt, Step]]] = defaultdict(deque)
    events: defaultdict[int, list[StepEvent]] = defaultdict(list)
    states: dict[int, State | None] = {}
    for one in attempts:
        waiting, step, number = failed[one.step.name], one.step, max(one.number or 1, 1)
        if waiting and _follows(one, waiting[0][0]):
            _, step = waiting.popleft()
            number = max(number, events[id(step)][-1].attempt + 1)
            retries.add(id(one.step))
        elif number > 1:  # the table keeps only the last attempt
            events[id(step)] += [StepEvent("step-failed", step.time, number - 1, {}, None, False)]
        if number > 1:
            events[id(step)].append(StepEvent("step-started", one.step.time, number))
        if one.state in ("completed", "failed"):
            events[id(step)].append(one.ended._replace(attempt=number))
        if one.state == "failed":
            waiting.append((one, step))
        states[id(step)] = one.state
    for one in attempts:
        one.step.later_events = tuple(events.get(id(one.step), ()))
    return set(states.values())


def _follows(one: Attempt, failed: Attempt) -> bool:
    if one.number is not None and failed.number is not None:
        return one.number > failed.number
    return one.step.time >= failed.ended.time
