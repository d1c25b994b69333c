"""Steps that wait for an answer, a slot or a permit.

Of its step's `data`, a waiter holds only what approvers have yet to be shown.
"""

from collections.abc import Iterable, Mapping
from itertools import islice

import msgspec

from habitus.memory import ordered, shards
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules import starts
from habitus.memory.rules.approvals.terms import Terms
from habitus.memory.rules.case import Case
from habitus.memory.shards import UowSharded, read_shard, shard_of
from habitus.memory.uows import UOWS, Steps, Uow
from habitus.schemas.envelope import Json
from habitus.schemas.ids import command_id, derive
from habitus.schemas.outputs import RuleCommand, Verdict
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import DAY, format_time

QUESTION_QUEUE = "question:"
GATE_QUEUE = "gate:"  # it has no order here: the lines are at the gate
_MOST_BY_STEP = 8  # a model is refused a second event of a step that waits, so it has fewer


class Waiter(Record):
    key: str  # sorts by age
    event_id: str
    uow_id: str
    step_id: str
    name: str
    kind: str
    agent_id: str | None = None
    role_id: str | None = None
    actor_id: str | None = None  # if that is not its user
    place_in_path: int | None = None

    # What is still to be got past, in this order.
    empty: list[str] = msgspec.field(default_factory=list)
    needs_approval: bool = False
    terms: list[Terms] = msgspec.field(default_factory=list)  # of those yet to be asked for
    limits: list[str] = msgspec.field(default_factory=list)  # these three name rules by key
    protection: str | None = None
    rates: list[str] = msgspec.field(default_factory=list)

    shared_version: str = ""  # of the rules by which those were found
    guards_tried: list[str] = msgspec.field(default_factory=list)  # hashes of the enforced ones
    approvals: list[tuple[str, str]] = msgspec.field(default_factory=list)  # their records' places
    digest: str = ""  # of what its guards test and show
    plugin: str | None = None
    is_write: bool = False
    is_approved: bool = False  # so its last verdict is `approve`
    is_late: bool = False  # as in a `Permit`
    reason: str = ""  # for its last verdict, while it is at the gate
    params: Json | None = None  # for `approve`: of the rule that gave it, or who did
    not_before: int = 0  # the moment that it has of its own delay and rates, if it took one early
    bound_by: str | None = None
    bound_value: float | None = None
    rule_id: str | None = None  # the first rule that waived a field, or the one that approved
    rule_scope: str | None = None  # if that is a shared one
    delay_ms: int = 0
    commands: int = 0
    questions: int = 0
    callers: list[tuple[str, str]] = msgspec.field(default_factory=list)  # UOW and step ids
    inside: list[tuple[str, str]] = msgspec.field(default_factory=list)  # its rows in `INSIDE`

    @classmethod
    def of(cls, event: StepEvent, case: Case, key: str) -> "Waiter":
        """With nothing yet to get past."""
        return cls(
            key=key,
            event_id=event.id,
            uow_id=event.uow_id,
            step_id=case.step_id,
            name=case.name,
            kind=case.kind,
            agent_id=case.agent_id,
            role_id=case.role_id,
            actor_id=None if event.actor_id == event.user_id else event.actor_id,
            plugin=case.plugin,
            is_write=case.is_write,
            protection=case.protection,
            shared_version=case.shared_version,
            callers=[(one.uow_id or event.uow_id, one.id) for one in event.step.callers or ()],
        )

    def as_case(self, time: int) -> Case:
        """For the rules that were saved while it waited. Its `data` and `context` are gone."""
        case = Case(self.kind, self.name, self.step_id, time, self.agent_id, self.role_id)
        case.plugin, case.needs_approval = self.plugin, self.needs_approval or self.is_approved
        return case


class Inside(Record):
    """A step that waits for a slot while its caller is followed."""

    waiter_key: str


class Ticket(Record):
    last: int = 0


WAITERS = Table("waiter", Waiter)  # grouped by queue
INSIDE = Table("waiter_inside", Inside)  # grouped by caller and limit, by when it began to wait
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


def ticket_of(view: View, key: str) -> str:
    """What the gate knows a waiter by."""
    return derive(view.owner, key)


def uow_of(ctx: HandlerContext, waiter: Waiter) -> Uow:
    uow = ctx.edit(UOWS, waiter.uow_id)
    assert uow is not None, "a UOW's waiters are dropped before it is forgotten"
    if len(uow.waiting) > shards.MOST_IN_A_UOW:
        shards.spread_if_large(ctx, uow)
    return uow


def park(ctx: HandlerContext, waiter: Waiter, queue: str, *, opens_it: bool = False) -> None:
    ctx.put(WAITERS, waiter, waiter.key, queue)
    if not opens_it and queue != GATE_QUEUE:
        ordered.added(ctx, WAITERS, waiter.key, queue)
    uow = uow_of(ctx, waiter)
    _note_waiting(ctx, uow, waiter, queue)
    _note_queue(ctx, uow, waiter, queue)


def unpark(ctx: HandlerContext, key: str, queue: str) -> Waiter | None:
    """Take it out of its queue. None if it has gone, or its UOW has ended since it came."""
    if (waiter := ctx.edit(WAITERS, key, queue)) is None:
        return None
    uow = uow_of(ctx, waiter) if still_waits(ctx, waiter) else None  # it may read the waiter's row
    ctx.drop(WAITERS, key, queue)
    waiter.due = None  # only at the gate does it ask again
    # An approval has one waiter, and so no order either.
    if queue != GATE_QUEUE and (waiter.empty or not queue.startswith(QUESTION_QUEUE)):
        ordered.removed(ctx, WAITERS, key, queue)
    while waiter.inside:
        ticket, group = waiter.inside.pop()
        ctx.drop(INSIDE, ticket, group)
        ordered.removed(ctx, INSIDE, ticket, group)
    if uow is None:
        return None
    _note_gone(ctx, uow, waiter)
    _note_queue(ctx, uow, waiter, "")
    return waiter


def still_waits(view: View, waiter: Waiter) -> bool:
    """The waiters of a large UOW stay in their queues for some pages after its end."""
    uow = view.get(UOWS, waiter.uow_id)
    return uow is not None and waiter.key in _places(view, uow, waiter.event_id)


def waiter_of_event(view: View, uow: Uow, event_id: str) -> Waiter | None:
    found = view.get_many(WAITERS, _places(view, uow, event_id).items())
    return next((waiter for waiter in found if waiter.event_id == event_id), None)


def waiter_of_step(view: View, uow: Uow, step_id: str) -> Waiter | None:
    if uow.shards is None:
        found = view.get_many(WAITERS, uow.waiting.items())
        return next((waiter for waiter in found if waiter.step_id == step_id), None)
    event_ids = read_shard(view, uow.shards, step_id).waiting_steps.get(step_id)
    return waiter_of_event(view, uow, event_ids[0]) if event_ids else None


def places_in(steps: Iterable[Steps]) -> list[tuple[str, str]]:
    """The key and the queue of each waiter."""
    found: list[tuple[str, str]] = []
    for some in steps:
        for places in (some.waiting,) if isinstance(some, Uow) else some.waiting_events.values():
            found += places.items()
    return found


def load_ahead(view: View, queues: Mapping[str, int]) -> None:
    """Load together what the release of each queue's first so many waiters reads."""
    ordered.load(view, WAITERS, queues)
    places = [
        (key, queue)
        for queue, most in queues.items()
        for key in islice(ordered.keys(view, WAITERS, queue), most)
    ]
    waiters = view.get_many(WAITERS, places)
    shards.load(view, [(w.uow_id, key) for w in waiters for key in (w.step_id, w.event_id)])


def move_to_shards(ctx: HandlerContext, sharded: UowSharded) -> None:
    waiting, sharded.uow.waiting = sharded.uow.waiting, {}
    for waiter in ctx.get_many(WAITERS, waiting.items()):
        _note_waiting(ctx, sharded.uow, waiter, waiting[waiter.key])


def _places(view: View, uow: Uow, event_id: str) -> dict[str, str]:
    """Queues by key: of the event's waiter, if it has one, and perhaps of others."""
    if uow.shards is None:
        return uow.waiting
    return read_shard(view, uow.shards, event_id).waiting_events.get(event_id, {})


def _note_waiting(ctx: HandlerContext, uow: Uow, waiter: Waiter, queue: str) -> None:
    if uow.shards is None:
        uow.waiting[waiter.key] = queue
        return
    event_id, step_id = waiter.event_id, waiter.step_id
    shard_of(ctx, uow, event_id).waiting_events.setdefault(event_id, {})[waiter.key] = queue
    event_ids = shard_of(ctx, uow, step_id).waiting_steps.setdefault(step_id, [])
    if len(event_ids) < _MOST_BY_STEP:
        event_ids.append(event_id)


def _note_gone(ctx: HandlerContext, uow: Uow, waiter: Waiter) -> None:
    if uow.shards is None:
        del uow.waiting[waiter.key]
        return
    event_id, step_id = waiter.event_id, waiter.step_id
    by_event = shard_of(ctx, uow, event_id).waiting_events
    del by_event[event_id][waiter.key]
    if not by_event[event_id]:
        del by_event[event_id]
    by_step = shard_of(ctx, uow, step_id).waiting_steps
    if others := [other for other in by_step.pop(step_id, ()) if other != event_id]:
        by_step[step_id] = others


def _note_queue(ctx: HandlerContext, uow: Uow, waiter: Waiter, queue: str) -> None:
    if start := starts.find(ctx, uow, waiter.step_id, waiter.key):
        start.queue = queue
        starts.changed(ctx, uow, waiter.step_id, start)


def command(
    ctx: HandlerContext,
    waiter: Waiter,
    verdict: Verdict,
    reason: str,
    *,
    rule_id: str | None = None,
    rule_scope: str | None = None,
    params: Json | None = None,
    at: int | None = None,
) -> Json:
    """`at` is the time that its delay counts from, if that is not its cause's."""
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
        params=params or (verdict == "approve" and waiter.params) or {},
        reason=reason,
    )
    if rule_scope not in (None, "user"):
        output["rule_scope"] = rule_scope
    if at is not None:
        output["time"] = format_time(at)
    if waiter.commands > 1:
        ctx.announce(StepReleased(waiter, output))
    return output


def forget_ticket(ctx: HandlerContext, ticket: Ticket) -> None:
    ctx.delete(TICKETS)
