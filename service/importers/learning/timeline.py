"""A log as the events that an engine would have published while the work was done."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter

from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive
from habitus.schemas.roles import UowCheckedOut
from habitus.schemas.times import format_time, parse_time
from habitus.service.importers.logs.model import Log, Status, Step, StepEvent, Value

# Databases export year 1 or 9999 for "no date". Such a step keeps its place in the order.
_EARLIEST, _LATEST = parse_time("0100-01-01T00:00:00Z"), parse_time("8999-01-01T00:00:00Z")

_UNNUMBERED = {UowCheckedOut.TYPE: "checkout", "uow-completed": "end"}


@dataclass(slots=True)
class Case:
    name: str
    user: str
    end: int
    status: Status | None = "COMPLETED"
    steps: list[Step] = field(default_factory=list)
    id: str = ""
    attributes: dict[str, Value] = field(default_factory=dict)
    workflow: str | None = None  # only a trace names its own


class Timeline:
    """The log's cases, and their events in order of time and then of place in the file.

    A case's id comes from its content. Importing it again, even from another export or format,
    changes nothing, and another log's case of the same name is another unit of work. Its
    attributes are no part of that id, and go in a checkout, from which no entry is harvested.
    A trace keeps its id, which is the same if it also comes over HTTP.
    """

    def __init__(
        self,
        log: Log,
        is_failure: Callable[[str], object] | None = None,
        workflow: str | None = None,
    ) -> None:
        self.workflow = workflow
        self._steps = sorted(log.steps, key=attrgetter("time"))
        self.cases = {
            name: Case(name, ending.actor, ending.time, ending.status)
            for name, ending in log.endings.items()
        }
        for step in self._steps:
            if (case := self.cases.get(step.case)) is None:
                case = self.cases[step.case] = Case(step.case, step.actor, step.time)
            case.steps.append(step)
            case.end = max(case.end, step.time)
        failed = _cases_holding(log, is_failure) if is_failure else ()
        for case in self.cases.values():
            case.workflow = log.workflows.get(case.name)
            case.id = case.name if case.workflow else _identity(case)
            if case.steps:
                case.attributes = {
                    name: values[case.name]
                    for name, values in log.attributes.items()
                    if case.name in values
                }
            if case.name in failed:
                case.status = "FAILED"

    def __len__(self) -> int:
        endings = sum(case.status is not None for case in self.cases.values())
        checkouts = sum(bool(case.attributes) for case in self.cases.values())
        return checkouts + endings + sum(1 + len(step.later_events) for step in self._steps)

    def events(
        self,
        tenant: str,
        ending_at: int | None = None,
        *,
        observed: bool = False,
        as_one_workflow: bool = False,
    ) -> Iterator[Json]:
        """With `ending_at`, in milliseconds, all times move so that the last is that one.

        A trace's are always `observed`.
        """
        last = max((milliseconds(case.end) for case in self.cases.values()), default=0)
        shift = 0 if ending_at is None else ending_at - last
        numbers: dict[str, int] = {}
        for time, case, kind, fields in self._moments():
            number = numbers[case.id] = numbers.get(case.id, 0) + (kind not in _UNNUMBERED)
            workflow = self.workflow or (None if as_one_workflow else case.workflow)
            is_marked = (observed or case.workflow) and kind != UowCheckedOut.TYPE
            yield {
                "id": f"{case.id}/{_UNNUMBERED.get(kind, number)}",
                "type": kind,
                "time": format_time(max(_EARLIEST, milliseconds(time) + shift)),
                "tenant": tenant,
                "user_id": case.user,
                "uow_id": case.id,
                **({"agent_id": workflow} if workflow else {}),
                **fields,
                **({"observed": True} if is_marked else {}),
            }

    def _moments(self) -> Iterator[tuple[int, Case, str, Json]]:
        waiting: list[tuple[int, int, tuple[int, Case, str, Json]]] = []
        order = count()

        def later(time: int, case: Case, kind: str, fields: Json) -> None:
            heapq.heappush(waiting, (time, next(order), (time, case, kind, fields)))

        for case in self.cases.values():
            if case.status and not case.steps:
                later(case.end, case, "uow-completed", {"status": case.status})
        for step in self._steps:
            while waiting and waiting[0][0] <= step.time:
                yield heapq.heappop(waiting)[2]
            case = self.cases[step.case]
            if case.attributes and step is case.steps[0]:
                asker = {"actor_id": step.actor, "guidance_only": True}
                yield step.time, case, UowCheckedOut.TYPE, asker | {"attributes": case.attributes}
            yield step.time, case, "step-started", _fields(step, step.attempt)
            for event in step.later_events:
                later(event.time, case, event.type, _event_fields(step, event))
            if case.status and step is case.steps[-1]:
                later(case.end, case, "uow-completed", {"status": case.status})
        yield from (moment for _, _, moment in sorted(waiting))


def milliseconds(microseconds: int) -> int:
    return min(max(microseconds // 1000, _EARLIEST), _LATEST)


def _cases_holding(log: Log, matches: Callable[[str], object]) -> set[str]:
    """Steps with no actor count: it is often a system that cancels or rejects a case."""
    names = set(filter(matches, log.step_names()))
    cases = {step.case for step in log.steps if step.name in names}
    return cases.union(*(log.unowned.get(name, ()) for name in names))


def _identity(case: Case) -> str:
    steps = (f"{s.name}\n{s.actor}\n{s.role}\n{milliseconds(s.time)}" for s in case.steps)
    return f"{case.name[:200]}@{derive(case.name, *steps)[:16]}"


def _fields(step: Step, attempt: int) -> Json:
    return {
        **({"role_id": step.role} if step.role else {}),
        "actor_id": step.actor,
        "step": _as_sent(step),
        "attempt": attempt,
    }


def _as_sent(step: Step) -> Json:
    effect = {"effect": step.effect} if step.effect else {}
    if step.plugin is None:
        return {"id": step.name, **effect}
    action = step.name.removeprefix(f"{step.plugin}_")
    return {"id": f"{step.name}:{step.time}", "plugin": step.plugin, "action": action, **effect}


def _event_fields(step: Step, event: StepEvent) -> Json:
    fields = _fields(step, event.attempt) | ({} if event.error is None else {"error": event.error})
    return fields if event.tokens is None else fields | {"metrics": {"tokens": event.tokens}}
