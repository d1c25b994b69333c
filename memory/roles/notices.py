"""Telling each holder once of a quarantine, however many patterns and pages it takes."""

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.roles.messages import ByParent, ParentQuarantined
from habitus.memory.roles.records import Entry

_MOST_NAMED = 10


class Notice(Record):
    """What one quarantine has taken from one actor so far."""

    cause: str
    actor_id: str
    count: int = 0
    keys: list[str] = msgspec.field(default_factory=list)


class Warned(Record):
    """The roles that have had some of a quarantine, and hold their notices until its end."""

    cause: str
    roles: list[str]


# Both fall due only if the end of their quarantine was lost.
NOTICES = Table("notice", Notice)  # by actor, grouped by the id of the event that caused it
WARNED = Table("warned", Warned)  # by that id


def note(ctx: HandlerContext, cause: str, entry: Entry) -> None:
    actor_id = entry.context_id
    notice = ctx.edit(NOTICES, actor_id, cause) or ctx.put(
        NOTICES, Notice(cause=cause, actor_id=actor_id, due=ctx.after_days(1)), actor_id, cause
    )
    notice.count += 1
    if len(notice.keys) < _MOST_NAMED:
        notice.keys.append(entry.key)


def send(ctx: HandlerContext, notice: Notice) -> None:
    ctx.drop(NOTICES, notice.actor_id, notice.cause)
    subject, verb = f'"{notice.keys[0]}"', "is"
    if notice.count > 1:
        subject, verb = f"{subject} and {notice.count - 1:,} more of your entries", "are"
    ctx.notify(
        "memory_quarantined",
        f"{subject} {verb} linked to a failure, and {verb} in quarantine for {ctx.owner}.",
        user_id=notice.actor_id,
        role_id=ctx.owner,
        key=notice.keys[0],
        count=notice.count,
        keys=list(notice.keys),
    )


def warn_heirs(ctx: HandlerContext, cause: str, news: dict[str, ByParent], *, more: bool) -> None:
    """One message for each role in `news` and, at the end, for each that has had one before."""
    warned = ctx.get(WARNED, cause)
    roles = list(dict.fromkeys([*(warned.roles if warned else ()), *news]))
    for role_id in news if more else roles:
        values = news.get(role_id, {})
        message = ParentQuarantined(parent=next(iter(values), ""), values=values, more=more)
        ctx.send_to_role(role_id, message)
    if not more:
        ctx.delete(WARNED, cause)
    elif news:
        ctx.put(WARNED, Warned(cause=cause, roles=roles, due=ctx.after_days(1)), cause)


def forget_warned(ctx: HandlerContext, warned: Warned) -> None:
    ctx.drop(WARNED, warned.cause)
