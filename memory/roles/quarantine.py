"""Quarantine: a pattern that led to failure is hidden, with all that was learned from it.

It ends when an admin releases it, or when it is purged by time. What starts each is here. The
rest is a job, and `Foresight` hides what that has yet to reach.
"""

from typing import Literal

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import backlog, entries, pages, standing
from habitus.memory.roles.ancestry import Foresight
from habitus.memory.roles.backlog import JOBS, Job, Link, Place, Visit
from habitus.memory.roles.messages import ByParent, MarkEntries, ParentReleased, PurgeMore
from habitus.memory.roles.records import (
    PATTERNS,
    Pattern,
    blueprint_copy,
    parent_id,
    patterns_named,
)
from habitus.memory.roles.signals import LearnedFromToxic, ToxicUowTraced
from habitus.memory.uows import Trace
from habitus.schemas.roles import MemoryQuarantined, MemoryReleased


def new_job(
    ctx: HandlerContext, kind: Literal["quarantine", "release", "purge"], *, more: bool = False
) -> Job:
    return Job(id=ctx.new_id(), kind=kind, cause=ctx.cause.root, more=more)


def spread(
    ctx: HandlerContext, hidden: list[Pattern], later: list[Place], *, more: bool = False
) -> None:
    """From editable patterns that have just been `hidden`, and those that the job is to blame."""
    job = new_job(ctx, "quarantine", more=more)
    for pattern in hidden:
        pages.follow(ctx, job, pattern)
    job.roots = later
    values: ByParent = {}
    for key, digest in later:
        values.setdefault(parent_id(ctx.owner, key), []).append(digest)
    pages.start(ctx, job, values)


def spread_from_abroad(ctx: HandlerContext, values: ByParent, *, more: bool = False) -> None:
    job = new_job(ctx, "quarantine", more=more)
    job.links = [Link(parent, list(digests)) for parent, digests in values.items()]
    pages.start(ctx, job, values)


def follow_toxic_uow(ctx: HandlerContext, traced: ToxicUowTraced) -> None:
    struck, foresight = [], Foresight(ctx)
    left_to_the_job = traced.paged and not traced.later and not ctx.policy.toxic_failures_survived
    for trace in traced.traces:
        if trace.action is not None or not left_to_the_job:
            struck.append(_strike(ctx, trace, traced))
        elif not _is_released(ctx, foresight, trace):
            _strike(ctx, trace, traced)
    doomed = [pattern for pattern in struck if pattern.is_toxic or not _survives(ctx, pattern)]
    hidden = [pattern for pattern in doomed if standing.blame(ctx, pattern)]
    if hidden or traced.paged:
        later = [(trace.key, trace.digest) for trace in traced.later if trace.action is None]
        spread(ctx, hidden, later, more=traced.more)


def _is_released(ctx: HandlerContext, foresight: Foresight, trace: Trace) -> bool:
    """Since the failure's first page, whose job hides what the later ones name."""
    stored = ctx.get(PATTERNS, trace.digest, trace.key)
    return not foresight.hides(stored or Pattern(key=trace.key, digest=trace.digest))


def _strike(ctx: HandlerContext, trace: Trace, traced: ToxicUowTraced) -> Pattern:
    # A pattern that nobody holds yet is quarantined too: its lessons may be on their way.
    pattern = entries.editable(ctx, trace.key, trace.digest)
    if trace.action is not None:
        pattern.value = {"action": trace.action}
    pattern.strikes = max(pattern.strikes, 1) if traced.again else pattern.strikes + 1
    pattern.toxic_uow = traced.uow_id or None  # an erased user's is empty
    return pattern


def _survives(ctx: HandlerContext, pattern: Pattern) -> bool:
    survivable = pattern.strikes <= ctx.policy.toxic_failures_survived
    return survivable and blueprint_copy(ctx, pattern) is not None


def follow_toxic_parents(ctx: HandlerContext, learned: LearnedFromToxic) -> None:
    spread(ctx, learned.patterns, [], more=learned.more)


def quarantine_by_hand(ctx: HandlerContext, event: MemoryQuarantined) -> None:
    named = [(p.key, p.digest) for p in patterns_named(ctx, event.key, event.digest)]
    # No foresight covers a rule, which answers on the users' lanes. It has a value for each action.
    size = len(named) if event.key.startswith("rule:") else backlog.page_size(ctx.policy)
    now, later = named[:size], named[size:]
    patterns = [entries.editable(ctx, *place) for place in now]
    hidden = [pattern for pattern in patterns if standing.blame(ctx, pattern)]
    if hidden or later:
        spread(ctx, hidden, later)


def mark_next_page(ctx: HandlerContext, message: MarkEntries) -> None:
    if pattern := ctx.get(PATTERNS, message.digest, message.key):
        job = new_job(ctx, "quarantine" if pattern.is_toxic else "release")
        job.visits = [Visit(message.key, message.digest, message.after)]
        pages.start(ctx, job, {})


def release(ctx: HandlerContext, event: MemoryReleased) -> None:
    """It waits for earlier quarantines, which may have yet to reach what it names."""
    job, spreading = new_job(ctx, "release"), backlog.is_spreading(ctx)
    named = patterns_named(ctx, event.key, event.digest)
    job.roots = [(p.key, p.digest) for p in named if p.is_toxic or spreading]
    if job.roots:
        pages.start(ctx, job, {})


def release_below(ctx: HandlerContext, message: ParentReleased) -> None:
    """Restore what is in quarantine only through another role's values."""
    job = new_job(ctx, "release")
    released = [(message.parent, message.digests, message.partly), *message.others]
    job.links = [Link(parent, list(digests), partly) for parent, digests, partly in released]
    pages.start(ctx, job, {})


def release_unless_held(ctx: HandlerContext, pattern: Pattern) -> None:
    job = new_job(ctx, "release")
    job.doubts = [(pattern.key, pattern.digest)]
    pages.start(ctx, job, {})


def purge(ctx: HandlerContext, stored: Pattern) -> None:
    pattern = entries.editable(ctx, stored.key, stored.digest)
    pattern.due = None
    if pattern.is_toxic:
        _purge_later(ctx, Visit(pattern.key, pattern.digest))
    else:
        entries.tidy(ctx, pattern)


def purge_next_page(ctx: HandlerContext, message: PurgeMore) -> None:
    _purge_later(ctx, Visit(message.key, message.digest))


def _purge_later(ctx: HandlerContext, visit: Visit) -> None:
    """The patterns of one tick share a job, up to a page of them."""
    last = ctx.get(JOBS, backlog.last_job(ctx) or "")
    shared = last is not None and (last.kind, last.cause) == ("purge", ctx.cause.root)
    if last is not None and shared and len(last.visits) < ctx.policy.page_size:
        (ctx.edit(JOBS, last.id) or last).visits.append(visit)
    else:
        job = new_job(ctx, "purge")
        job.visits = [visit]
        backlog.add(ctx, job, {})
