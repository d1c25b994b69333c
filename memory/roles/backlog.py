"""A role's wide work, which is done a page at a time and in the order in which it came."""

from typing import Literal

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, StoredStruct, Table
from habitus.memory.roles.messages import ByParent, NextRolePage
from habitus.schemas.policy import Policy
from habitus.schemas.times import SECOND

Place = tuple[str, str]  # a pattern's key and digest

# A message that waits goes round its lane's topic. It gives up in case a job's own was lost.
MOST_ROUNDS = 10_000
_MOST_WAITING = 32  # jobs with a message. The others get theirs as they move up.
_PATIENCE = 300 * SECOND


class Visit(StoredStruct, array_like=True):
    """A pattern whose entries are still to follow it, from the holder `after` on."""

    key: str
    digest: str
    after: str = ""


class Link(StoredStruct, array_like=True):
    """Values of a key whose children are still to follow them. No `digests` means every value."""

    parent: str
    digests: list[str]
    partly: bool = False  # another role's key keeps a value in quarantine
    after: str = ""


class Job(Record):
    """One quarantine, release or purge in one role, and what is left of it."""

    id: str
    kind: Literal["quarantine", "release", "purge"]
    cause: str
    time: int = 0  # and `stamp`: the cause's
    stamp: int = 0
    more: bool = False  # another job of the same cause follows, and will tell the holders
    roots: list[Place] = msgspec.field(default_factory=list)  # yet to be hidden or released
    links: list[Link] = msgspec.field(default_factory=list)  # a stack, which stays small
    visits: list[Visit] = msgspec.field(default_factory=list)
    doubts: list[Place] = msgspec.field(default_factory=list)  # perhaps held only by a cycle


class Backlog(Record):
    """It exists only while the role has jobs."""

    since: int
    jobs: list[str] = msgspec.field(default_factory=list)
    # By job, for quarantines alone: the values that it starts from and no pattern's row shows.
    quarantines: dict[str, ByParent] = msgspec.field(default_factory=dict)
    spent: int = 0  # rows handled so far


JOBS = Table("role_job", Job)  # by id
BACKLOG = Table("role_backlog", Backlog)


def page_size(policy: Policy) -> int:
    """Half the usual, since a checkout waits for a page on each of its two lanes."""
    return (policy.page_size + 1) // 2


def is_spreading(view: View) -> bool:
    """Whether a pattern that is stored as healthy may be about to go into quarantine."""
    backlog = view.get(BACKLOG)
    return backlog is not None and bool(backlog.quarantines)


def last_job(view: View) -> str | None:
    backlog = view.get(BACKLOG)
    return None if backlog is None else backlog.jobs[-1]


def unfinished(view: View) -> set[str]:
    backlog = view.get(BACKLOG)
    return set() if backlog is None else set(backlog.jobs)


def add(ctx: HandlerContext, job: Job, values: ByParent) -> None:
    backlog = ctx.edit(BACKLOG) or ctx.put(BACKLOG, Backlog(since=ctx.stamp, due=_overdue(ctx)))
    backlog.jobs.append(job.id)
    if job.kind == "quarantine":
        backlog.quarantines[job.id] = values
    job.time, job.stamp = ctx.time, ctx.stamp
    ctx.put(JOBS, job, job.id)
    if len(backlog.jobs) <= _MOST_WAITING:
        ctx.send_to_role(ctx.owner, NextRolePage(job=job.id, spent=backlog.spent))


def take_turn(ctx: HandlerContext, message: NextRolePage) -> Job | None:
    """The job, editable, unless it must wait: for an earlier one, or because the role has had
    a page's worth since the message was sent, and other events have not had their turn."""
    backlog = ctx.get(BACKLOG)
    if backlog is None or message.job not in backlog.jobs:
        return None
    if message.job == backlog.jobs[0] and backlog.spent - message.spent < page_size(ctx.policy):
        return ctx.edit(JOBS, message.job)
    if message.rounds < MOST_ROUNDS:
        again = NextRolePage(job=message.job, spent=backlog.spent, rounds=message.rounds + 1)
        ctx.send_to_role(ctx.owner, again)
    return None


def end_turn(ctx: HandlerContext, job: Job, spent: int, *, done: bool) -> None:
    backlog = ctx.edit(BACKLOG)
    assert backlog is not None, "a stored job is in the backlog"
    backlog.spent, backlog.due = backlog.spent + spent, _overdue(ctx)
    if not done:
        ctx.send_to_role(ctx.owner, NextRolePage(job=job.id, spent=backlog.spent))
        return
    ctx.drop(JOBS, job.id)
    backlog.jobs.remove(job.id)
    backlog.quarantines.pop(job.id, None)
    if not backlog.jobs:
        ctx.drop(BACKLOG)
    elif len(backlog.jobs) >= _MOST_WAITING:
        _call_up(ctx, backlog.jobs[_MOST_WAITING - 1], backlog.spent)


def _call_up(ctx: HandlerContext, job_id: str, spent: int) -> None:
    job = ctx.get(JOBS, job_id)
    assert job is not None, "a job in the backlog is stored"
    sender = ctx.on_behalf_of(job.cause, job.time, job.stamp, job_id)
    sender.send_to_role(ctx.owner, NextRolePage(job=job_id, spent=spent))


def revive(ctx: HandlerContext, stored: Backlog) -> None:
    """A job whose message became a dead letter would hold up the role's others for ever."""
    (ctx.edit(BACKLOG) or stored).due = _overdue(ctx)
    for job_id in stored.jobs[:_MOST_WAITING]:
        _call_up(ctx, job_id, stored.spent)


def _overdue(ctx: HandlerContext) -> int:
    return ctx.stamp + _PATIENCE
