"""Gathering a trace's spans until it has settled, and then sending its run to its user.

A span is sent when it ends, so the root tends to come last, but nothing is sure to.
"""

from hashlib import blake2b

from msgspec.structs import replace

from habitus.memory.guidance.examples import usable
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import encode
from habitus.memory.traces.assembly import assemble
from habitus.memory.traces.records import (
    MOST_SPANS,
    PIECE_BYTES,
    TRACE_PIECES,
    TRACES,
    ChildRunSeen,
    RunObserved,
    SpansLeftOut,
    StoredTrace,
    TraceDue,
    TracePiece,
    sightings_of,
)
from habitus.memory.traces.runs import ObservedRun
from habitus.memory.traces.tree import Sighting, combined, grow, is_root, parent_run
from habitus.schemas.errors import Refusal
from habitus.schemas.times import DAY, HOUR, SECOND
from habitus.schemas.traces import Span, SpansObserved

_PATIENCE_WITH_A_CALLER = 10  # times `trace_settle_seconds`
_MOST_SIGHTINGS = 3 * MOST_SPANS  # a job's run is seen to start, to end, and perhaps to fail
_LONGEST_CODE = 255


def take_spans(ctx: HandlerContext, event: SpansObserved) -> None:
    _add(ctx, [Sighting(_reduced(span), event.actor_id) for span in event.spans])


def take_child_run(ctx: HandlerContext, seen: ChildRunSeen) -> None:
    _add(ctx, [Sighting(seen.span)])


def refuse(_: HandlerContext, left_out: SpansLeftOut) -> None:
    detail = f"a trace may have {MOST_SPANS:,} beside its root, so {left_out.count} are left out"
    raise Refusal("too_large", f"spans: {detail}")


def _reduced(span: Span) -> Span:
    """Without what nothing learns from, and what has no bound on its length."""
    if error := span.error:
        code = error.code and error.code[:_LONGEST_CODE]
        span = replace(span, error=replace(error, code=code, message=None))
    return replace(span, attributes=dict(usable(span.attributes))) if span.attributes else span


def _add(ctx: HandlerContext, sightings: list[Sighting]) -> None:
    trace = ctx.edit(TRACES) or ctx.put(
        TRACES, StoredTrace(first_seen=ctx.stamp, last_seen=ctx.stamp)
    )
    if trace.is_erased:
        return
    root, count = trace.root, trace.count
    if left_out := sum(not _take(ctx, trace, one) for one in sightings):
        if trace.count == count:
            refuse(ctx, SpansLeftOut(left_out))
        ctx.send_to_role(ctx.owner, SpansLeftOut(left_out))
    if trace.count > count:
        trace.last_seen = max(trace.last_seen, ctx.stamp)
        trace.due = trace.last_seen + round(ctx.policy.trace_settle_seconds * SECOND)
    if trace.root and trace.root != root and (parent := parent_run(trace.root, ctx.owner)):
        ctx.send_to_role(parent, ChildRunSeen(trace.root))


def _take(ctx: HandlerContext, trace: StoredTrace, one: Sighting) -> bool:
    """False if it is new, and there is no room for it. There always is for the root's end."""
    span, root, body = one.span, trace.root, encode(one)
    if (marks := _mark(body)) in trace.marks:
        return True
    if is_root(span, ctx.owner) and (root is None or root.id == span.id):
        whole = span if root is None else combined([root, span])
        if whole == root and one.person is None:
            if whole.status is None:  # it says that it still runs, as it may for months
                trace.last_seen = max(trace.last_seen, ctx.stamp)
            return True
        if trace.count >= _MOST_SIGHTINGS and (span.status is None or (root and root.status)):
            return False
        trace.root = whole
    else:
        run = _mark(span.id.encode()) if span.kind == "job" else b""
        is_another = not run or run not in trace.marks
        if trace.count >= _MOST_SIGHTINGS or trace.spans + is_another > MOST_SPANS:
            return False
        if is_another:
            trace.spans, marks = trace.spans + 1, marks + run
    trace.marks += marks
    _keep(ctx, trace, one, len(body))
    return True


def _mark(body: bytes) -> bytes:
    return blake2b(body, digest_size=6).digest()


def _keep(ctx: HandlerContext, trace: StoredTrace, one: Sighting, size: int) -> None:
    for name, names in ((one.person, trace.people), (one.span.service, trace.services)):
        if name and name not in names:
            names.append(name)
    trace.latest.append(one)
    trace.count += 1
    trace.latest_bytes += size
    if trace.latest_bytes >= PIECE_BYTES:
        ctx.put(TRACE_PIECES, TracePiece(sightings=trace.latest), str(trace.pieces))
        trace.pieces, trace.latest, trace.latest_bytes = trace.pieces + 1, [], 0


def review(ctx: HandlerContext, trace: StoredTrace) -> None:
    if trace.settled == trace.count:
        _drop_pieces(ctx, trace)
        ctx.delete(TRACES)
    elif not trace.pieces:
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
    run = assemble(ctx.owner, sightings)
    if trace.user_id is not None:
        if revision := _revision(trace, assemble(ctx.owner, sightings[: trace.settled]), run):
            revision.run.user_id = trace.user_id
            ctx.send_to_user(trace.user_id, revision)
    elif run is not None:
        trace.user_id = run.user_id
        ctx.send_to_user(run.user_id, RunObserved(run, trace.first_seen))
    trace.settled, trace.due = trace.count, ctx.stamp + round(ctx.policy.trace_late_hours * HOUR)


def _revision(
    trace: StoredTrace, before: ObservedRun | None, run: ObservedRun | None
) -> RunObserved | None:
    if before and run is None:  # as when a job's run turns out to be a step of another
        run = replace(before, status=None)
    if run is None or run == before:
        return None
    news = sorted(span_id for span_id, _ in _endings(run) - _endings(before))
    return RunObserved(run, trace.first_seen, revises=True, news=news)


def _endings(run: ObservedRun | None) -> set[tuple[str, str]]:
    attempts = (attempt for step in (run.steps if run else ()) for attempt in step.attempts)
    return {(attempt.span_id, attempt.status) for attempt in attempts if attempt.status}


def patience(view: View, trace: StoredTrace, sightings: list[Sighting]) -> int:
    """How long after its last span a trace is taken as it is. It depends on what is missing."""
    policy = view.policy
    usual = round(policy.trace_settle_seconds * SECOND)
    if trace.root is not None and trace.root.status is not None:
        return usual
    nodes = grow(sightings)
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
    if is_theirs := person in (*(trace.people or trace.services), trace.user_id):
        _drop_pieces(ctx, trace)
        now, due = ctx.stamp, ctx.stamp + round(ctx.policy.trace_late_hours * HOUR)
        ctx.put(TRACES, StoredTrace(first_seen=now, last_seen=now, is_erased=True, due=due))
    return is_theirs


def _drop_pieces(ctx: HandlerContext, trace: StoredTrace) -> None:
    for key in trace.piece_keys():
        ctx.drop(TRACE_PIECES, key)
