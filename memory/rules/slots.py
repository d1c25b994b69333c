"""The slots of `parallel_limit` rules.

A step does nothing while it waits for a step inside it, so it lends that one its slot.
"""

from itertools import islice

import msgspec

from habitus.memory import ordered
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, StoredStruct, Table, compound
from habitus.memory.rules import starts
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.types import ParallelLimit
from habitus.memory.rules.waiters import Waiter, uow_of
from habitus.memory.shards import read_shard, steps_of
from habitus.memory.uows import UOWS, Start, Starts, Steps, Uow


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


def upgrade(steps: Steps, uow_id: str, step_id: str) -> None:
    """Version 0.1 stored only the ids of a step's limits. Any later start replaces such a step."""
    held = dict.fromkeys(steps.slots.pop(step_id), compound(uow_id, step_id))
    start = Start(key="", name="", attempt=0, needs_its_ending=True, slots=held)
    steps.starts.setdefault(step_id, Starts()).open.append(start)


def own_limit(ctx: HandlerContext, rule_id: str) -> ParallelLimit | None:
    rule = own_rules(ctx).active(rule_id, ctx.time)
    return rule.type if rule and isinstance(rule.type, ParallelLimit) else None


def take(ctx: HandlerContext, waiter: Waiter, rule_id: str, limit: ParallelLimit) -> Holder:
    uow, step_id = uow_of(ctx, waiter), waiter.step_id
    start = starts.of_waiter(ctx, uow, step_id, waiter.key, waiter.name)
    key = borrowable(ctx, waiter, rule_id) or waiter.key
    if key == waiter.key or (slot := ctx.edit(SLOTS, key, rule_id)) is None:
        slot = Slot(rule_id=rule_id, uow_id=uow.id, step_id=step_id, key=key)
        ctx.put(SLOTS, slot, key, rule_id)
        ordered.added(ctx, SLOTS, key, rule_id)
    elif slot.holders:
        _note_loan(ctx, slot.holders[-1], rule_id, is_lent=True)
    slot.holders.append(Holder(uow_id=uow.id, step_id=step_id, key=waiter.key))
    slot.due, start.slots[rule_id], start.needs_its_ending = limit.lease_end(ctx.stamp), key, True
    starts.changed(ctx, uow, step_id, start)
    return slot.holders[-1]


def renew_leases(ctx: HandlerContext, start: Start) -> None:
    """The time that a step is held at the gate does not count against them."""
    for rule_id, key in start.slots.items():
        if (limit := own_limit(ctx, rule_id)) and (slot := ctx.edit(SLOTS, key, rule_id)):
            slot.due = limit.lease_end(ctx.stamp)


def borrowable(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> str | None:
    """The key of a slot that one of the step's callers can lend it."""
    for uow_id, step_id in waiter.callers:
        uow = ctx.edit(UOWS, uow_id)
        if uow is None or (twins := steps_of(ctx, uow, step_id).starts.get(step_id)) is None:
            continue
        for caller in starts.foremost(ctx, uow, twins):
            key = caller.slots.get(rule_id)
            holder = None if key is None else holder_of(ctx, rule_id, key)
            if holder is not None and holder.key == caller.key != waiter.key:
                return key
    return None


def give_back(ctx: HandlerContext, start: Start) -> list[Holder]:
    """Returns the steps that now hold what was its slots."""
    lenders = []
    for rule_id, key in start.slots.items():
        if (slot := ctx.edit(SLOTS, key, rule_id)) is None:
            continue
        slot.holders = [holder for holder in slot.holders if holder.key != start.key]
        if slot.holders:
            lenders.append(slot.holders[-1])
            _note_loan(ctx, slot.holders[-1], rule_id, is_lent=False)
        else:
            _drop(ctx, rule_id, key)
    return lenders


def expire(ctx: HandlerContext, slot: Slot) -> None:
    """Its holders are taken for dead, so that no later step is taken for their twin."""
    _drop(ctx, slot.rule_id, slot.key or compound(slot.uow_id, slot.step_id))
    for holder in slot.holders:
        uow = ctx.edit(UOWS, holder.uow_id)
        if uow and (start := starts.find(ctx, uow, holder.step_id, holder.key)):
            del start.slots[slot.rule_id]
            if start.slots or start.permit or start.queue:
                starts.changed(ctx, uow, holder.step_id, start)
            else:
                starts.forget(ctx, uow, holder.step_id, start)


def drop_some(ctx: HandlerContext, rule_id: str, most: int) -> None:
    for key in list(islice(ordered.keys(ctx, SLOTS, rule_id), most)):
        _drop(ctx, rule_id, key)


def holder_of(view: View, rule_id: str, key: str) -> Holder | None:
    """The step that has the slot at the moment."""
    slot = view.get(SLOTS, key, rule_id)
    return slot.holders[-1] if slot and slot.holders else None


def start_of(ctx: HandlerContext, holder: Holder) -> Start | None:
    uow = ctx.edit(UOWS, holder.uow_id)
    return starts.find(ctx, uow, holder.step_id, holder.key) if uow else None


def read_starts(view: View, uow: Uow | None, step_id: str) -> Starts | None:
    if uow is None:
        return None
    return (uow if uow.shards is None else read_shard(view, uow.shards, step_id)).starts.get(
        step_id
    )


def _note_loan(ctx: HandlerContext, lender: Holder, rule_id: str, *, is_lent: bool) -> None:
    uow = ctx.edit(UOWS, lender.uow_id)
    if uow and (start := starts.find(ctx, uow, lender.step_id, lender.key)) and start.line:
        start.lent = [other for other in start.lent if other != rule_id] + [rule_id] * is_lent
        starts.changed(ctx, uow, lender.step_id, start)


def _drop(ctx: HandlerContext, rule_id: str, key: str) -> None:
    ctx.drop(SLOTS, key, rule_id)
    ordered.removed(ctx, SLOTS, key, rule_id)
