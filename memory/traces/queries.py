"""What has been made of the traces that are still kept."""

from dataclasses import dataclass, field, replace
from typing import Literal

from habitus.memory.kernel.context import Reader, View
from habitus.memory.traces.assembly import assemble
from habitus.memory.traces.gathering import patience
from habitus.memory.traces.records import TRACES, StoredTrace, sightings_of
from habitus.memory.traces.runs import ObservedStep
from habitus.memory.traces.tree import parent_run
from habitus.schemas.errors import Refusal
from habitus.schemas.steps import Status, StepEffect
from habitus.schemas.times import format_time


@dataclass(frozen=True)
class ShownStep:
    """`status` is its last attempt's, and `errors` are the codes of those that failed."""

    name: str
    role_id: str
    plugin: str | None
    effect: StepEffect | None
    started_at: str
    status: Status | None
    attempts: int
    errors: list[str | None]


@dataclass(frozen=True)
class ShownTrace:
    """A trace that is `gathering` is shown as it would be taken now. With no step it is no UOW."""

    id: str
    state: Literal["gathering", "settled", "erased"]
    spans: int
    settles_at: str | None = None
    step_of: str | None = None  # the parent of a job's run
    user_id: str | None = None
    agent_id: str | None = None
    status: Status | None = None
    steps: list[ShownStep] = field(default_factory=list)


def list_traces(reader: Reader, *, limit: int, offset: int = 0) -> list[ShownTrace]:
    rows = reader.rows(TRACES, limit=limit, offset=offset)
    return [_show(reader.view(trace_id), trace) for trace_id, trace in rows]


def show_trace(reader: Reader, trace_id: str) -> ShownTrace:
    for view in map(reader.view, (trace_id, trace_id.lower())):
        if trace := view.get(TRACES):
            return _show(view, trace)
    hours = view.policy.trace_late_hours
    raise Refusal("not_found", f"no trace of this id has come, or it settled over {hours:g} h ago")


def _show(view: View, trace: StoredTrace) -> ShownTrace:
    if trace.is_erased:
        return ShownTrace(view.owner, "erased", 0)
    sightings, is_settled = sightings_of(view, trace), trace.settled == trace.count
    settles_at = trace.last_seen + patience(view, trace, sightings)
    shown = ShownTrace(
        id=view.owner,
        state="settled" if is_settled else "gathering",
        spans=len({one.span.id for one in sightings}),
        settles_at=None if is_settled else format_time(settles_at),
        step_of=parent_run(trace.root, view.owner) if trace.root else None,
    )
    if (run := assemble(view.owner, sightings)) is None:
        return shown
    user_id, steps = trace.user_id or run.user_id, list(map(_show_step, run.steps))
    return replace(shown, user_id=user_id, agent_id=run.workflow, status=run.status, steps=steps)


def _show_step(step: ObservedStep) -> ShownStep:
    failed = (attempt.error for attempt in step.attempts if attempt.status == "FAILED")
    return ShownStep(
        name=step.name,
        role_id=step.role,
        plugin=step.plugin,
        effect=step.effect,
        started_at=format_time(step.attempts[0].start // 1000),
        status=step.attempts[-1].status,
        attempts=len(step.attempts),
        errors=[error.code if error else None for error in failed],
    )
