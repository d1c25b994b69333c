"""The slots of `parallel_limit` rules.

A step does nothing while it waits for a step inside it, so it lends that one its slot.
"""

from collections.abc import Iterator

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, StoredStruct, Table, compound
from habitus.memory.rules.waiters import Waiter, uow_of
from habitus.memory.uows import UOWS, Start, Starts, Uow


class Holder(StoredStruct):
    """Where to find a `Start`."""

    uow_id: str
    step_id: str
    key: str


class Slot(Record):
    """`holders` are the step that took it, and then those that it was lent on to."""

    rule_id: str
    uow_id: str
    step_id: str
    key: str = ""
    holders: list[Holder] = msgspec.field(default_factory=list)


SLOTS = Table("slot", Slot)  # grouped by rule id


def upgrade(uow: Uow, step_id: str) -> None:
    """Version 0.1 stored only the ids of a step's limits. Any later start replaces such a step."""
    held = dict.fromkeys(uow.slots.pop(step_id), compound(uow.id, step_id))
    start = Start(key="", name="", attempt=0, guarded=True, slots=held)
    uow.starts.setdefault(step_id, Starts()).open.append(start)


def take(ctx: HandlerContext, waiter: Waiter, rule_id: str, due: int) -> Start:
    uow = uow_of(ctx, waiter)
    if (start := uow.start(waiter.step_id, waiter.key)) is None:  # it began to wait under 0.1
        start = Start(key=waiter.key, name=waiter.name, attempt=0)
        uow.starts.setdefault(waiter.step_id, Starts()).open.append(start)
    key = borrowable(ctx, waiter, rule_id) or waiter.key
    slot = ctx.edit(SLOTS, key, rule_id) or ctx.put(
        SLOTS, Slot(rule_id=rule_id, uow_id=uow.id, step_id=waiter.step_id, key=key), key, rule_id
    )
    slot.holders.append(Holder(uow_id=uow.id, step_id=waiter.step_id, key=waiter.key))
    slot.due, start.slots[rule_id], start.guarded = due, key, True
    return start


def borrowable(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> str | None:
    """The key of a slot that one of the step's callers can lend it."""
    for caller in callers_of(ctx, waiter):
        key = caller.slots.get(rule_id)
        if key is not None and holder_of(ctx, rule_id, key) is caller:
            return key
    return None


def give_back(ctx: HandlerContext, start: Start) -> list[Start]:
    """Returns the steps that now hold what was its slots."""
    lenders = []
    for rule_id, key in start.slots.items():
        if (slot := ctx.edit(SLOTS, key, rule_id)) is None:
            continue
        slot.holders = [holder for holder in slot.holders if holder.key != start.key]
        if not slot.holders:
            ctx.delete(SLOTS, key, rule_id)
        elif lender := holder_of(ctx, rule_id, key):
            lenders.append(lender)
    return lenders


def expire(ctx: HandlerContext, slot: Slot) -> None:
    """Its holders are taken for dead, so that no later step is taken for their twin."""
    ctx.delete(SLOTS, slot.key or compound(slot.uow_id, slot.step_id), slot.rule_id)
    for holder in slot.holders:
        uow = ctx.edit(UOWS, holder.uow_id)
        if uow and (start := uow.start(holder.step_id, holder.key)):
            del start.slots[slot.rule_id]
            if not start.slots:
                uow.forget(holder.step_id, start)


def callers_of(ctx: HandlerContext, waiter: Waiter) -> Iterator[Start]:
    """Those that are followed. They may be changed."""
    for uow_id, step_id in waiter.callers:
        uow = ctx.edit(UOWS, uow_id)
        if uow and step_id in uow.starts:
            yield from (start for start in uow.starts[step_id].open if start.key != waiter.key)


def holder_of(ctx: HandlerContext, rule_id: str, key: str) -> Start | None:
    """The step that has the slot at the moment."""
    slot = ctx.get(SLOTS, key, rule_id)
    if slot is None or not slot.holders:
        return None
    last = slot.holders[-1]
    uow = ctx.get(UOWS, last.uow_id)
    return uow.start(last.step_id, last.key) if uow else None
