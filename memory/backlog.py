"""A user's jobs that are too wide for one input. They take turns, a page for each message.

A user has one such message under way however many jobs there are, so others wait for one page.
"""

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Message, Signal
from habitus.memory.kernel.tables import Record, StoredStruct, Table
from habitus.memory.uows import Shards
from habitus.schemas.steps import Status
from habitus.schemas.times import SECOND

_MOST_STEPS = 64  # a step takes several rows, and a command
_PATIENCE = 300 * SECOND


class Wake(StoredStruct, tag="wake"):
    """Let a limit's waiters go on while it has room."""

    rule_id: str


class Lend(StoredStruct, tag="lend"):
    """Offer a step's slots to the steps inside it."""

    uow_id: str
    step_id: str
    key: str


class Release(StoredStruct, tag="release"):
    """Tell the steps behind a closed question. `choice` is None if nobody answered."""

    request_id: str
    field: str | None
    choice: str | None


class Clear(StoredStruct, tag="clear"):
    """Clear the shards of a UOW that has ended or is forgotten, from `start` on."""

    uow_id: str
    shards: Shards
    status: Status | None
    forgotten: bool
    start: int = 0


class Empty(StoredStruct, tag="empty"):
    """Drop the outputs that a rule has cached."""

    rule_id: str


Work = Wake | Lend | Release | Clear | Empty


class Job(Record):
    """Its pages act in the name of the event that began it."""

    work: Work
    root: str
    time: int
    stamp: int
    scope: str
    next: str | None = None


class Backlog(Record):
    """It is due only if its message was lost, as by a restore."""

    chain: str = ""
    first: str | None = None
    last: str = ""


JOBS = Table("user_job", Job)  # by name
BACKLOG = Table("user_backlog", Backlog)


class NextTurn(Message):
    chain: str


class PageDue(Signal):
    """Whoever knows this kind of work does a page of it, and defers what is left."""

    work: Work


def page_size(view: View) -> int:
    """How many steps one input may release or clear."""
    return min(view.policy.page_size, _MOST_STEPS)


def is_deferred(view: View, name: str) -> bool:
    return view.get(BACKLOG) is not None and view.get(JOBS, name) is not None


def defer(ctx: HandlerContext, name: str, work: Work) -> None:
    """Nothing happens if a job of this name is waiting already."""
    if is_deferred(ctx, name):
        return
    scope = ctx.child(name).scope
    job = Job(work=work, root=ctx.cause.root, time=ctx.time, stamp=ctx.stamp, scope=scope)
    ctx.put(JOBS, job, name)
    backlog = ctx.edit(BACKLOG) or _start_chain(ctx, ctx.put(BACKLOG, Backlog()))
    if backlog.first is not None and (last := ctx.edit(JOBS, backlog.last)):
        last.next = name
    else:
        backlog.first = name
    backlog.last = name


def next_page(ctx: HandlerContext, message: NextTurn) -> None:
    backlog = ctx.edit(BACKLOG)
    if backlog is None or backlog.chain != message.chain or backlog.first is None:
        return
    name, backlog.first = backlog.first, None
    if job := ctx.get(JOBS, name):
        ctx.drop(JOBS, name)
        backlog.first = job.next
        page = ctx.on_behalf_of(job.root, job.time, job.stamp, name)
        page.scope = job.scope
        page.announce(PageDue(job.work))
    if backlog.first is None:
        ctx.drop(BACKLOG)
    else:
        backlog.due = ctx.stamp + _PATIENCE
        ctx.resume(message)


def start_again(ctx: HandlerContext, _: Backlog) -> None:
    if backlog := ctx.edit(BACKLOG):
        _start_chain(ctx, backlog)


def _start_chain(ctx: HandlerContext, backlog: Backlog) -> Backlog:
    sender = ctx.child(NextTurn.__name__)
    backlog.chain, backlog.due = sender.scope, ctx.stamp + _PATIENCE
    sender.resume(NextTurn(chain=backlog.chain))
    return backlog
