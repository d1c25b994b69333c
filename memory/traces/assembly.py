"""Which spans of a trace are steps, which are attempts at one step, and how the run ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from habitus.memory.guidance.examples import usable
from habitus.memory.traces.runs import Attempt, ObservedRun, ObservedStep
from habitus.memory.traces.tree import Node, Sighting, combined, grow, is_root, parent_run
from habitus.schemas.steps import Error, Status, StepEffect
from habitus.schemas.traces import SpansObserved

UNKNOWN_SERVICE = "unknown_service"
_CALLS, _OF_AGENTS = ("tool", "model", "request", "job"), ("tool", "model", "agent")


@dataclass(slots=True)
class _Call:
    """`inside` are the spans that only say more of it, such as a tool's own requests."""

    node: Node
    role: str
    inside: list[Node] = field(default_factory=list)


def assemble(trace_id: str, sightings: Iterable[Sighting]) -> ObservedRun | None:
    """None if the trace has no step."""
    nodes = grow(sightings)
    root = next((node for node in nodes if is_root(node.span, trace_id)), None)
    if not (calls := _calls(nodes, root, trace_id)):
        return None
    top = root or nodes[0]
    outside_in = [top, *nodes]
    service = next(filter(None, (node.span.service for node in outside_in)), UNKNOWN_SERVICE)
    steps = _steps(calls)
    attributes = {k: v for n in reversed(outside_in) for k, v in (n.span.attributes or {}).items()}
    return ObservedRun(
        id=trace_id,
        user_id=next(filter(None, (node.person for node in outside_in)), service),
        workflow=_workflow(top, outside_in, trace_id) or service,
        end=max(node.end for node in nodes),
        status=_status(root, nodes, steps),
        steps=steps,
        attributes=dict(usable(attributes)),
    )


def assemble_all(events: Iterable[SpansObserved]) -> Iterator[tuple[str, ObservedRun | None]]:
    """Each trace, as the stream has it if no span comes after it has settled."""
    traces: defaultdict[str, list[Sighting]] = defaultdict(list)
    for event in events:
        traces[event.uow_id] += (Sighting(span, event.actor_id) for span in event.spans)
    for trace_id, sightings in list(traces.items()):
        own = [one.span for one in sightings if one.span.id == trace_id]
        if own and (parent := parent_run(root := combined(own), trace_id)):
            traces[parent].append(Sighting(root))
    for trace_id, sightings in traces.items():
        yield trace_id, assemble(trace_id, sightings)


def _calls(nodes: list[Node], root: Node | None, trace_id: str) -> list[_Call]:
    calls: dict[Node, _Call] = {}
    around: dict[Node | None, _Call | None] = {None: None}
    roles: dict[Node | None, str | None] = {None: None}
    for node in nodes:
        span, outer = node.span, around[node.parent]
        is_entry = span.kind == "entry"  # what another service does is no part of the call to it
        roles[node] = span.role or (None if is_entry else roles[node.parent])
        around[node] = None if is_entry or span.kind == "agent" else outer
        if span.kind not in _CALLS or span.name is None:
            continue
        if span.kind == "job" and node is root and (node.children or parent_run(span, trace_id)):
            continue
        if outer and (span.kind == "request" or _tell_of_one_call(outer.node, node)):
            outer.inside.append(node)
        else:
            role = roles[node] or span.service or UNKNOWN_SERVICE
            around[node] = calls[node] = _Call(node, role)
    if not any(node.span.kind in _OF_AGENTS for node in nodes):  # there they are a framework's own
        for node in _plain_steps(nodes, root, calls):
            calls[node] = _Call(node, roles[node] or node.span.service or UNKNOWN_SERVICE)
    # By their starts. One that holds another comes first, even if the clock cannot tell.
    return sorted(calls.values(), key=lambda call: call.node.start)


def _tell_of_one_call(outer: Node, inner: Node) -> bool:
    """As when a framework and a client library both trace it."""
    if outer.span.kind != inner.span.kind or inner.span.kind == "job":
        return False
    return inner.span.kind == "model" or outer.span.name == inner.span.name


def _plain_steps(nodes: list[Node], root: Node | None, calls: dict[Node, _Call]) -> list[Node]:
    """The named spans right under the root or an entry, unless there is a call in them."""
    holders: set[Node | None] = set(calls)
    for node in reversed(nodes):
        if node in holders or node.span.kind == "entry":
            holders.add(node.parent)
    return [
        node
        for node in nodes
        if node.span.kind == "plain" and node.span.name and node not in holders
        if node.parent and node.parent not in calls
        if node.parent is root or node.parent.span.kind == "entry"
    ]


def _steps(calls: list[_Call]) -> list[ObservedStep]:
    """A call that repeats one that had failed is another attempt at that step.

    Where the arguments are not known it must be the next call of its kind.
    """
    steps: list[ObservedStep] = []
    failed: defaultdict[object, list[ObservedStep]] = defaultdict(list)
    latest: dict[str, ObservedStep] = {}
    for call in calls:
        span, attempt = call.node.span, _attempt(call)
        alike = failed[span.name, call.role, span.digest, span.instance]
        if span.digest is None and span.kind != "job":
            alike[:] = [step for step in alike if step is latest[span.kind]]
        if alike and alike[0].attempts[-1].end <= attempt.start:
            step = alike.pop(0)
        else:
            step = ObservedStep(
                name=span.name or "",
                role=call.role,
                attempts=[],
                plugin=span.plugin,
                digest=span.digest,
            )
            steps.append(step)
        step.attempts.append(attempt)
        step.effect = "write" if step.effect == "write" else _effect(call)
        latest[span.kind] = step
        if attempt.status == "FAILED":
            alike.append(step)
    return steps


def _attempt(call: _Call) -> Attempt:
    node, span = call.node, call.node.span
    counted = (one.span.tokens for one in (node, *call.inside) if one.span.tokens is not None)
    return Attempt(
        span_id=span.id,
        start=node.start,
        end=node.end,
        status=span.status,
        error=_error(call) if span.status == "FAILED" else None,
        tokens=next(counted, None),
    )


def _error(call: _Call) -> Error:
    """If its last request failed, that says more than the class of the exception around it."""
    requests = _requests(call)
    last = max(requests or call.inside, key=lambda node: node.end, default=call.node)
    own = call.node.span.error or Error()
    if last.span.status != "FAILED" or last.span.error is None or own.permanent:
        error = own
    else:
        error = last.span.error
    # A 429 says that nothing happened, which is not so if an earlier request got through.
    return replace(error, tries=len(requests)) if len(requests) > 1 else error


def _effect(call: _Call) -> StepEffect | None:
    has_written = any(node.span.effect == "write" for node in _requests(call))
    return call.node.span.effect or ("write" if has_written else None)


def _requests(call: _Call) -> list[Node]:
    """The innermost, since a client and the transport under it may both trace one."""
    requests = [node for node in call.inside if node.span.kind == "request"]
    outer = {node.parent for node in requests}
    return [node for node in requests if node not in outer]


def _workflow(top: Node, outside_in: list[Node], trace_id: str) -> str | None:
    if top.span.kind == "job":
        return top.span.name if top.span.id == trace_id else top.span.workflow
    # An agent's name says more than the route by which it was called.
    naming = sorted(outside_in, key=lambda node: node.span.kind == "entry")
    return next(filter(None, (node.span.workflow for node in naming)), None)


def _status(root: Node | None, nodes: list[Node], steps: list[ObservedStep]) -> Status | None:
    if root is not None:
        return root.span.status
    tops = [node.span for node in nodes if node.parent is None]
    if all(span.kind == "job" for span in tops):  # their parent reports nothing of itself
        statuses = {step.attempts[-1].status for step in steps}
    elif all(span.parent_is_remote for span in tops):  # nor does the caller
        statuses = {span.status for span in tops}
    else:
        return None
    gravest: tuple[Status | None, ...] = (None, "FAILED", "CANCELLED", "COMPLETED")
    return next(status for status in gravest if status in statuses)
