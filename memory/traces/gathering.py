"""Gathering a trace's spans until it has settled, and then sending its run to its user.

A span is sent when it ends, so the root tends to come last, but nothing is sure to.
"""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.traces.assembly import assemble
from habitus.memory.traces.records import (
    MOST_SPANS,
    SPANS_PER_PIECE,
    TRACE_PIECES,
    TRACES,
    ChildRunSeen,
    RunObserved,
    StoredTrace,
    TraceDue,
    TracePiece,
    sightings_of,
)
from habitus.memory.traces.tree import Sighting, combined, grow, is_root, parent_run
from habitus.schemas.errors import Refusal
from habitus.schemas.times import DAY, HOUR, SECOND
from habitus.schemas.traces import SpansObserved

_PATIENCE_WITH_A_CALLER = 10  # times `trace_settle_seconds`


def take_spans(ctx: HandlerContext, event: SpansObserved) -> None:
    _add(ctx, [Sighting(span, event.actor_id) for span in event.spans])


def take_child_run(ctx: HandlerContext, seen: ChildRunSeen) -> None:
    _add(ctx, [Sighting(seen.span)])


def _add(ctx: HandlerContext, sightings: list[Sighting]) -> None:
    trace = ctx.edit(TRACES) or ctx.put(TRACES, StoredTrace(last_seen=ctx.stamp))
    new = [one for one in sightings if one not in trace.latest]
    if trace.is_erased or not new:
        return
    root = trace.root
    for one in new:
        if is_root(one.span, ctx.owner):
            is_same = trace.root is not None and trace.root.id == one.span.id
            trace.root = combined([trace.root, one.span]) if trace.root and is_same else one.span
        if one.person and one.person not in trace.people:
            trace.people.append(one.person)
    if trace.count + len(new) > MOST_SPANS:
        if trace.root == root:
            raise Refusal("too_large", f"spans: a trace may have {MOST_SPANS:,}")
        new = [one for one in new if is_root(one.span, ctx.owner)][:1]  # so that it can end
    trace.latest += new
    trace.count += len(new)
    if len(trace.latest) >= SPANS_PER_PIECE:
        ctx.put(TRACE_PIECES, TracePiece(sightings=trace.latest), f"{trace.count:06}")
        trace.latest = []
    trace.last_seen = max(trace.last_seen, ctx.stamp)
    trace.due = trace.last_seen + round(ctx.policy.trace_settle_seconds * SECOND)
    if trace.root and trace.root != root and (parent := parent_run(trace.root, ctx.owner)):
        ctx.send_to_role(parent, ChildRunSeen(trace.root))


def review(ctx: HandlerContext, trace: StoredTrace) -> None:
    if trace.settled == trace.count:
        _drop_pieces(ctx, trace)
        ctx.delete(TRACES)
    elif trace.count == len(trace.latest):
        settle(ctx)
    else:
        ctx.put(TRACES, replace(trace, due=ctx.stamp + HOUR))  # in case the message is lost
        ctx.send_to_role(ctx.owner, TraceDue())


def settle(ctx: HandlerContext, _: TraceDue | None = None) -> None:
    if (trace := ctx.edit(TRACES)) is None or trace.settled == trace.count:
        return
    sightings = sightings_of(ctx, trace)
    if (settles_at := trace.last_seen + patience(ctx, trace, sightings)) > ctx.time:
        trace.due = settles_at
        return
    if run := assemble(ctx.owner, sightings):
        if trace.user_id is None:
            trace.user_id = run.user_id
            ctx.send_to_user(run.user_id, RunObserved(run))
        elif run != assemble(ctx.owner, earlier := sightings[: trace.settled]):
            known = {one.span.id for one in earlier if one.span.status}
            news = sorted({one.span.id for one in sightings} - known)
            run.user_id = trace.user_id
            ctx.send_to_user(run.user_id, RunObserved(run, revises=True, news=news))
    trace.settled, trace.due = trace.count, ctx.stamp + round(ctx.policy.trace_late_hours * HOUR)


def patience(view: View, trace: StoredTrace, sightings: list[Sighting]) -> int:
    """How long after its last span a trace is taken as it is. It depends on what is missing."""
    policy, nodes = view.policy, grow(sightings)
    usual = round(policy.trace_settle_seconds * SECOND)
    if trace.root is not None and trace.root.status is not None:
        return usual
    if trace.root is not None or any(node.span.status is None for node in nodes):
        return round(policy.uow_silence_days * DAY)  # a run has begun, and has yet to end
    tops = [node.span for node in nodes if node.parent is None]
    if all(span.parent_is_remote for span in tops):  # the caller may well not report here
        return _PATIENCE_WITH_A_CALLER * usual
    if all(span.kind == "job" for span in tops):  # nor their parent, and more may follow
        return round(policy.trace_late_hours * HOUR)
    return DAY  # the root is still open, or was lost


def erase(ctx: HandlerContext, trace: StoredTrace, person: str) -> bool:
    """A mark stays for a while, or its late spans would be taken for a trace of nobody's."""
    if is_theirs := person in (*trace.people, trace.user_id):
        _drop_pieces(ctx, trace)
        due = ctx.stamp + round(ctx.policy.trace_late_hours * HOUR)
        ctx.put(TRACES, StoredTrace(last_seen=trace.last_seen, is_erased=True, due=due))
    return is_theirs


def _drop_pieces(ctx: HandlerContext, trace: StoredTrace) -> None:
    if trace.count > len(trace.latest):
        ctx.delete_group(TRACE_PIECES)
