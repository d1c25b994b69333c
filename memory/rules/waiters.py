"""Steps that wait for an answer or for a slot. A waiter holds none of its step's `data`."""

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.uows import UOWS, Uow
from habitus.schemas.envelope import Json
from habitus.schemas.ids import command_id
from habitus.schemas.outputs import RuleCommand, Verdict
from habitus.schemas.times import DAY


class Waiter(Record):
    key: str  # sorts by age
    event_id: str
    uow_id: str
    step_id: str
    name: str
    kind: str
    agent_id: str | None = None
    role_id: str | None = None
    place_in_path: int | None = None

    # What is still to be got past, in this order.
    empty: list[str] = msgspec.field(default_factory=list)
    needs_approval: bool = False
    limits: list[str] = msgspec.field(default_factory=list)

    bound_by: str | None = None
    bound_value: float | None = None
    rule_id: str | None = None  # the first rule that waived a field
    delay_ms: int = 0
    commands: int = 0
    questions: int = 0
    callers: list[tuple[str, str]] = msgspec.field(default_factory=list)  # UOW and step ids


class Ticket(Record):
    last: int = 0


WAITERS = Table("waiter", Waiter)  # grouped by queue
TICKETS = Table("waiter_ticket", Ticket)


class StepReleased(Signal):
    """A further command, after `ask` or `wait`. It may itself be `ask` or `wait`."""

    waiter: Waiter
    command: Json


def next_key(ctx: HandlerContext) -> str:
    """Rises with each call for a user. It keeps up with the stamps, so once a tick has passed it
    the row can go, and a user who once waited leaves nothing behind."""
    ticket = ctx.edit(TICKETS) or ctx.put(TICKETS, Ticket())
    ticket.last = max(ticket.last + 1, ctx.stamp)
    ticket.due = (ticket.last // DAY + 2) * DAY
    return f"{ticket.last:016}"


def uow_of(ctx: HandlerContext, waiter: Waiter) -> Uow:
    uow = ctx.edit(UOWS, waiter.uow_id)
    assert uow is not None, "a UOW's waiters are dropped before it is forgotten"
    return uow


def park(ctx: HandlerContext, waiter: Waiter, queue: str) -> None:
    ctx.put(WAITERS, waiter, waiter.key, queue)
    uow_of(ctx, waiter).waiting[waiter.key] = queue


def unpark(ctx: HandlerContext, waiter: Waiter, queue: str) -> None:
    ctx.drop(WAITERS, waiter.key, queue)
    del uow_of(ctx, waiter).waiting[waiter.key]


def command(
    ctx: HandlerContext,
    waiter: Waiter,
    verdict: Verdict,
    reason: str,
    *,
    rule_id: str | None = None,
    params: Json | None = None,
) -> Json:
    waiter.commands += 1
    output = ctx.emit(
        RuleCommand,
        id=command_id(ctx.tenant, ctx.owner, waiter.event_id, waiter.commands),
        event_id=waiter.event_id,
        user_id=ctx.owner,
        uow_id=waiter.uow_id,
        step_id=waiter.step_id,
        verdict=verdict,
        rule_id=rule_id,
        delay_ms=waiter.delay_ms if verdict in ("proceed", "approve", "ask", "wait") else 0,
        params=params or {},
        reason=reason,
    )
    if waiter.commands > 1:
        ctx.announce(StepReleased(waiter, output))
    return output


def forget_ticket(ctx: HandlerContext, ticket: Ticket) -> None:
    ctx.delete(TICKETS)
