"""Pacing the index, so that a flood of turns holds up nobody else.

A lane indexes a tenant's turns as they come, up to a page of work. It also sends itself a message,
which arrives behind the events that are waiting. Turns beyond that page put their users in the
backlog, and each time that the message comes round it indexes one more page.
"""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.recall.index import PAGE, index_more
from habitus.memory.recall.records import PROFILES, Profile

_LOST_AFTER_DAYS = 1 / 24


class Allowance(Record):
    """The work that is `left` until the message arrives. It exists while one is on its way."""

    left: int


class Behind(Record):
    user_id: str


class IndexBacklog(Message):
    pass


ALLOWANCE = Table("index_allowance", Allowance, per_lane=True)
INDEX_BACKLOG = Table("index_backlog", Behind, per_lane=True)  # by user


def index_latest(ctx: HandlerContext, profile: Profile) -> None:
    """A user who was behind already is in the backlog, or has an earlier release's history."""
    if profile.indexed < profile.turns - 1:
        return
    allowance = ctx.edit(ALLOWANCE) or _renew(ctx)
    if allowance.left > 0:
        allowance.left -= index_more(ctx, profile)
    else:
        ctx.put(INDEX_BACKLOG, Behind(user_id=ctx.owner), ctx.owner)


def index_backlog(ctx: HandlerContext, _: IndexBacklog) -> None:
    left = PAGE
    while left > 0 and (behind := ctx.first(INDEX_BACKLOG)):
        own = ctx.child(behind.user_id, owner=behind.user_id)
        if profile := own.edit(PROFILES):
            left -= index_more(own, profile, left)
        if profile is None or profile.indexed == profile.turns:
            ctx.drop(INDEX_BACKLOG, behind.user_id)
    if ctx.count(INDEX_BACKLOG):
        _renew(ctx)
    else:
        ctx.delete(ALLOWANCE)


def expire(ctx: HandlerContext, _: Allowance) -> None:
    """The message was lost, as by a restore. The next turn sends another."""
    ctx.delete(ALLOWANCE)


def _renew(ctx: HandlerContext) -> Allowance:
    ctx.resume(IndexBacklog())
    return ctx.put(ALLOWANCE, Allowance(left=PAGE, due=ctx.after_days(_LOST_AFTER_DAYS)))
