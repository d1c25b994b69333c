"""The slots of shared `parallel_limit` rules. A step lends its slot to the steps inside it."""

from habitus.memory import ordered
from habitus.memory.fleet import lines
from habitus.memory.fleet.lines import Held
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.slots import own_limit
from habitus.memory.uows import Permit

_LIMIT = "limit:"


class SharedSlot(Record):
    """`holders` are the numbers of the permit that took it, and of those that it was lent on to."""

    limit: str
    key: str
    holders: list[int]


class Claim(Record):
    """One slot is kept free for a start that would else be sent from line to line for ever."""

    place: str


SHARED_SLOTS = Table("shared_slot", SharedSlot)  # grouped by the limit's key
CLAIMS = Table("slot_claim", Claim)  # by the limit's key


def line_of(limit: str, lender: int | None = None) -> str:
    return f"{_LIMIT}{limit}" if lender is None else f"{_LIMIT}{limit}/{lender}"


def lines_of(view: View, limit: str) -> list[str]:
    """The limit's own, and those of the steps inside the holders of its slots."""
    lenders = (number for slot in view.scan(SHARED_SLOTS, limit) for number in slot.holders)
    found = [line_of(limit), *(line_of(limit, number) for number in lenders)]
    ordered.load(view, lines.PLACES, found)
    return found


def line_to_join(ctx: HandlerContext, held: Held) -> tuple[str, str] | None:
    """A line and its limit, unless there is a slot of each. It stays in its own line if it can."""
    for key in sorted(held.request.limits, key=lambda key: not held.line.startswith(line_of(key))):
        limit, (slot, lender) = own_limit(ctx, key), _lender(ctx, held, key)
        if limit is None or (slot and slot.holders[-1] == lender):
            continue
        is_claimed = (claim := ctx.get(CLAIMS, key)) is not None and claim.place < held.place
        is_full = ordered.count(ctx, SHARED_SLOTS, key) + is_claimed >= limit.max_parallel
        if is_full or lines.is_behind_others(ctx, held, line_of(key)):
            return line_of(key, lender), key
    return None


def claim_if_passed_over(ctx: HandlerContext, held: Held, full: str) -> None:
    """Its turn has come in one line, and it is sent back to another. The oldest claim stands."""
    for key in held.request.limits if full in held.held_by else ():
        if key != full and held.line.startswith(line_of(key)):
            claim = ctx.get(CLAIMS, key)
            if claim is None or held.place < claim.place:
                ctx.put(CLAIMS, Claim(place=held.place), key)


def drop_claims(ctx: HandlerContext, held: Held) -> list[str]:
    """Returns the lines that may move now."""
    keys = [key for key in held.request.limits if ctx.get(CLAIMS, key) == Claim(place=held.place)]
    for key in keys:
        ctx.drop(CLAIMS, key)
    return [line_of(key) for key in keys]


def take(ctx: HandlerContext, held: Held, permit: Permit) -> None:
    for key in held.request.limits:
        if own_limit(ctx, key) is None:
            continue
        lent, lender = _lender(ctx, held, key)
        if lent and lent.holders[-1] == lender:
            slot = ctx.edit(SHARED_SLOTS, lent.key, key) or lent
        else:
            slot = SharedSlot(limit=key, key=f"{permit.number:016}", holders=[])
            ctx.put(SHARED_SLOTS, slot, slot.key, key)
            ordered.added(ctx, SHARED_SLOTS, slot.key, key)
        slot.holders.append(permit.number)
        permit.slots[key] = slot.key
    extend_leases(ctx, permit)


def extend_leases(ctx: HandlerContext, permit: Permit) -> None:
    for key, slot_key in permit.slots.items():
        if (limit := own_limit(ctx, key)) and (slot := ctx.edit(SHARED_SLOTS, slot_key, key)):
            slot.due = limit.lease_end(permit.moment)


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


def _lender(view: View, held: Held, limit: str) -> tuple[SharedSlot | None, int | None]:
    """The slot of the step that this one is inside, and that step's number, while it has one."""
    key, number = held.request.lenders.get(limit, ("", None))
    slot = view.get(SHARED_SLOTS, key, limit) if key else None
    return (slot, number) if slot and number in slot.holders else (None, None)
