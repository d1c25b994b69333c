"""The slots of shared `parallel_limit` rules. A step lends its slot to the steps inside it."""

from habitus.memory import ordered
from habitus.memory.fleet import lines
from habitus.memory.fleet.lines import Held
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.types import ParallelLimit
from habitus.memory.uows import Permit
from habitus.schemas.times import SECOND

_LIMIT = "limit:"


class SharedSlot(Record):
    """`holders` are the numbers of the permit that took it, and of those that it was lent on to."""

    limit: str
    key: str
    holders: list[int]


SHARED_SLOTS = Table("shared_slot", SharedSlot)  # grouped by the limit's key


def line_of(limit: str, lender: int | None = None) -> str:
    return f"{_LIMIT}{limit}" if lender is None else f"{_LIMIT}{limit}/{lender}"


def line_to_join(ctx: HandlerContext, held: Held) -> tuple[str, str] | None:
    """A line and its limit, unless there is a slot of each. It stays in its own line if it can."""
    for key in sorted(held.request.limits, key=lambda key: not held.line.startswith(line_of(key))):
        limit, (slot, lender) = _limit(ctx, key), _lender(ctx, held, key)
        if limit is None or (slot and slot.holders[-1] == lender):
            continue
        is_full = ordered.count(ctx, SHARED_SLOTS, key) >= limit.max_parallel
        if is_full or lines.is_behind_others(ctx, held, line_of(key)):
            return line_of(key, lender), key
    return None


def take(ctx: HandlerContext, held: Held, permit: Permit) -> None:
    for key in held.request.limits:
        if (limit := _limit(ctx, key)) is None:
            continue
        lent, lender = _lender(ctx, held, key)
        if lent and lent.holders[-1] == lender:
            slot = ctx.edit(SHARED_SLOTS, lent.key, key) or lent
        else:
            slot = SharedSlot(limit=key, key=f"{permit.number:016}", holders=[])
            ctx.put(SHARED_SLOTS, slot, slot.key, key)
            ordered.added(ctx, SHARED_SLOTS, slot.key, key)
        slot.holders.append(permit.number)
        slot.due = permit.moment + round(limit.lease_seconds * SECOND) + 1
        permit.slots[key] = slot.key


def give_back(ctx: HandlerContext, permit: Permit) -> list[str]:
    """Returns the lines that may move now."""
    woken = []
    for limit, key in permit.slots.items():
        slot = ctx.edit(SHARED_SLOTS, key, limit)
        if slot is None or permit.number not in slot.holders:
            continue
        slot.holders.remove(permit.number)
        woken += [line_of(limit, permit.number), *_free_if_unheld(ctx, slot)]
    return woken


def end_lease(ctx: HandlerContext, slot: SharedSlot) -> list[str]:
    """As `give_back`, for all of its holders."""
    unheld = SharedSlot(limit=slot.limit, key=slot.key, holders=[])
    return [*(line_of(slot.limit, n) for n in slot.holders), *_free_if_unheld(ctx, unheld)]


def _free_if_unheld(ctx: HandlerContext, slot: SharedSlot) -> list[str]:
    if slot.holders:
        return [line_of(slot.limit, slot.holders[-1])]
    ctx.drop(SHARED_SLOTS, slot.key, slot.limit)
    ordered.removed(ctx, SHARED_SLOTS, slot.key, slot.limit)
    return [line_of(slot.limit)]


def _limit(ctx: HandlerContext, key: str) -> ParallelLimit | None:
    rule = own_rules(ctx).active(key, ctx.time)
    return rule.type if rule and isinstance(rule.type, ParallelLimit) else None


def _lender(view: View, held: Held, limit: str) -> tuple[SharedSlot | None, int | None]:
    """The slot of the step that this one is inside, and that step's number, while it has one."""
    key, number = held.request.lenders.get(limit, ("", None))
    slot = view.get(SHARED_SLOTS, key, limit) if key else None
    return (slot, number) if slot and number in slot.holders else (None, None)
