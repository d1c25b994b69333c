"""The queues of `parallel_limit` rules: who waits for a slot, and who gets it.

A queue that has room for more than a page of its waiters is a job in the backlog. Until that is
done, whoever comes joins the queue.
"""

from collections import Counter

from habitus.memory import backlog, ordered, shards
from habitus.memory.backlog import Lend, PageDue, Wake
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.sweeps import RowsDue, due_by_owner
from habitus.memory.kernel.tables import compound
from habitus.memory.rules import impact, permits, slots
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.match import in_shadow_mode, matching
from habitus.memory.rules.records import RULES
from habitus.memory.rules.slots import SLOTS, Holder, Slot
from habitus.memory.rules.types import ParallelLimit
from habitus.memory.rules.waiters import (
    GATE_QUEUE,
    INSIDE,
    WAITERS,
    Inside,
    Waiter,
    command,
    load_ahead,
    next_key,
    park,
    places_in,
    still_waits,
    unpark,
    uow_of,
)
from habitus.memory.shards import steps_of
from habitus.memory.uows import UOWS, Start, StepsCleared
from habitus.schemas.envelope import Json

_ROOM = "There is room for this step now."
_QUEUE = "limit:"


def admit(ctx: HandlerContext, waiter: Waiter, reason: str) -> Json:
    """Go on with a slot of each of the step's own limits, or `wait` if one is full."""
    full = _first_full(ctx, waiter)
    if full is None:
        return _proceed(ctx, waiter, reason)
    reason = "Steps that have waited longer go first."
    if _is_full(ctx, full):
        reason = f"{ordered.count(ctx, SLOTS, full)} such steps are running, and no more may."
    output = command(ctx, waiter, "wait", reason, rule_id=full)
    _queue_up(ctx, waiter, full)
    return output


def free(ctx: HandlerContext, start: Start) -> None:
    """The step is no longer running."""
    for lender in slots.give_back(ctx, start):
        _wake_inside(ctx, lender)
    _wake(ctx, list(start.slots))
    if start.permit is not None:
        permits.send_back(ctx, start.permit)


def _is_full(ctx: HandlerContext, rule_id: str) -> bool:
    limit = None if in_shadow_mode(ctx) else slots.own_limit(ctx, rule_id)
    return limit is not None and ordered.count(ctx, SLOTS, rule_id) >= limit.max_parallel


def _first_full(ctx: HandlerContext, waiter: Waiter) -> str | None:
    if waiter.commands:
        _add_newer_limits(ctx, waiter)
    return next((rule_id for rule_id in waiter.limits if _must_wait(ctx, waiter, rule_id)), None)


def _must_wait(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> bool:
    if not _is_full(ctx, rule_id) and not _would_jump(ctx, waiter, rule_id):
        return False
    key = slots.borrowable(ctx, waiter, rule_id)
    lender = None if key is None else slots.holder_of(ctx, rule_id, key)
    if lender is None:
        return True
    is_promised = backlog.is_deferred(ctx, _job_of_lender(lender))
    ahead = _first_inside(ctx, lender, rule_id) if is_promised else None
    return ahead is not None and ahead.key < waiter.key


def _would_jump(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> bool:
    if not backlog.is_deferred(ctx, queue := queue_of_limit(rule_id)):
        return False
    return (ordered.first(ctx, WAITERS, queue) or waiter.key) < waiter.key


def _add_newer_limits(ctx: HandlerContext, waiter: Waiter) -> None:
    """Those saved while it waited, unless they need its `data` or `context`, which are gone."""
    case = waiter.as_case(ctx.time)
    for rule in (match.rule for match in matching(ctx, case) if not match.shadow):
        keys = waiter.limits if isinstance(rule.type, ParallelLimit) else waiter.rates
        if rule.type.GOVERNS and rule.key not in keys:
            keys.append(rule.key)
    waiter.protection = waiter.protection or case.protection


def queue_of_limit(rule_id: str) -> str:
    return _QUEUE + rule_id


def _job_of_lender(lender: Holder) -> str:
    return f"lend:{lender.key}"


def _queue_up(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> None:
    park(ctx, waiter, queue_of_limit(rule_id))
    impact.count_wait(ctx, uow_of(ctx, waiter), waiter.step_id, rule_id)
    if waiter.callers:
        _block_callers(ctx, waiter, rule_id)
        _break_deadlock(ctx, rule_id)


def _block_callers(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> None:
    for uow_id, step_id in dict.fromkeys(waiter.callers):
        uow = ctx.edit(UOWS, uow_id)
        if uow and (callers := steps_of(ctx, uow, step_id).starts.get(step_id)):
            if rule_id not in callers.blocked_by:
                callers.blocked_by.append(rule_id)
            ticket, group = next_key(ctx), compound(uow_id, step_id, rule_id)
            ctx.put(INSIDE, Inside(waiter_key=waiter.key), ticket, group)
            ordered.added(ctx, INSIDE, ticket, group)
            waiter.inside.append((ticket, group))


def _proceed(ctx: HandlerContext, waiter: Waiter, reason: str) -> Json:
    if output := permits.stop_if_now_forbidden(ctx, waiter):
        return output
    holder = None
    for rule_id in waiter.limits:
        if limit := slots.own_limit(ctx, rule_id):
            holder = slots.take(ctx, waiter, rule_id, limit)
    output = permits.go_on(ctx, waiter, reason)
    if holder is not None:
        _wake_inside(ctx, holder)
    return output


def _advance(ctx: HandlerContext, key: str, rule_id: str) -> None:
    if (waiter := unpark(ctx, key, queue_of_limit(rule_id))) is None:
        return
    if (full := _first_full(ctx, waiter)) is not None:
        _queue_up(ctx, waiter, full)
    else:
        _proceed(ctx, waiter, _ROOM)


def _wake(ctx: HandlerContext, rule_ids: list[str]) -> None:
    """Let waiters go on, oldest first, while these limits have room."""
    room = backlog.page_size(ctx)
    while heads := [
        (key, rule_id)
        for rule_id in rule_ids
        if not _is_full(ctx, rule_id)
        and (key := ordered.first(ctx, WAITERS, queue := queue_of_limit(rule_id)))
        and not backlog.is_deferred(ctx, queue)
    ]:
        key, rule_id = min(heads)
        if room:
            room -= 1
            _advance(ctx, key, rule_id)
        else:
            backlog.defer(ctx, queue_of_limit(rule_id), Wake(rule_id=rule_id))
    for rule_id in rule_ids:
        _break_deadlock(ctx, rule_id)


def _wake_inside(ctx: HandlerContext, caller: Holder) -> None:
    """Each of the caller's slots goes to the oldest step inside it that waits for one."""
    if not _limits_inside(ctx, caller) or backlog.is_deferred(ctx, _job_of_lender(caller)):
        return
    start, room = slots.start_of(ctx, caller), backlog.page_size(ctx)
    for rule_id in list(start.slots) if start else ():
        while (waiter := _first_inside(ctx, caller, rule_id)) is not None:
            if still_waits(ctx, waiter) and _must_wait_to_borrow(ctx, waiter, rule_id):
                break
            if not room:
                work = Lend(uow_id=caller.uow_id, step_id=caller.step_id, key=caller.key)
                backlog.defer(ctx, _job_of_lender(caller), work)
                return
            room -= 1
            _advance(ctx, waiter.key, rule_id)


def _must_wait_to_borrow(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> bool:
    return not slots.borrowable(ctx, waiter, rule_id) or _must_wait(ctx, waiter, rule_id)


def _limits_inside(ctx: HandlerContext, caller: Holder) -> list[str]:
    """Those for which steps inside it wait, in the order in which they began to."""
    callers = slots.read_starts(ctx, ctx.get(UOWS, caller.uow_id), caller.step_id)
    if callers is None or not callers.blocked_by:
        return []
    tickets = {_first_ticket(ctx, caller, rule_id): rule_id for rule_id in callers.blocked_by}
    return [tickets[ticket] for ticket in sorted(filter(None, tickets))]


def _first_ticket(ctx: HandlerContext, caller: Holder, rule_id: str) -> str | None:
    """What waited before the caller began is inside another step of its id."""
    return ordered.first(ctx, INSIDE, compound(caller.uow_id, caller.step_id, rule_id), caller.key)


def _first_inside(ctx: HandlerContext, caller: Holder, rule_id: str) -> Waiter | None:
    ticket, group = (
        _first_ticket(ctx, caller, rule_id),
        compound(caller.uow_id, caller.step_id, rule_id),
    )
    inside = ctx.get(INSIDE, ticket, group) if ticket else None
    return ctx.get(WAITERS, inside.waiter_key, queue_of_limit(rule_id)) if inside else None


def _break_deadlock(ctx: HandlerContext, rule_id: str) -> None:
    """Two callers may each hold what a step inside the other waits for. One then goes over."""
    found = _deadlocked(ctx, rule_id, frozenset())
    if found and (waiter := unpark(ctx, *found)):
        _proceed(ctx, waiter, "The steps that hold this limit's slots are waiting for each other.")


def _deadlocked(ctx: HandlerContext, rule_id: str, stuck: frozenset[str]) -> tuple[str, str] | None:
    """A waiter's key and queue, if none of this limit's slots can ever come free."""
    if not _is_full(ctx, rule_id):
        return None
    stuck, found = stuck | {rule_id}, None
    for key in ordered.keys(ctx, SLOTS, rule_id):
        holder = slots.holder_of(ctx, rule_id, key)
        if holder is None or backlog.is_deferred(ctx, _job_of_lender(holder)):
            return None
        for wanted in _limits_inside(ctx, holder):
            waiter = _first_inside(ctx, holder, wanted)
            if waiter is None or not still_waits(ctx, waiter) or not slots.start_of(ctx, holder):
                continue
            if wanted in stuck or _deadlocked(ctx, wanted, stuck):
                found = found or (waiter.key, queue_of_limit(wanted))
                break
        else:
            return None
    return found


def load_due(ctx: HandlerContext, due: RowsDue) -> None:
    for view, found in due_by_owner(ctx, due, SLOTS):
        load_for_freeing(view, found)


def load_for_freeing(view: View, freed: list[Slot]) -> None:
    """Load together these slots' holders, and the waiters who are going to get them."""
    shards.load(view, [(one.uow_id, one.step_id) for slot in freed for one in slot.holders])
    load_ahead(view, Counter(queue_of_limit(slot.rule_id) for slot in freed))


def end_lease(ctx: HandlerContext, slot: Slot) -> None:
    start = slots.start_of(ctx, slot.holders[-1]) if slot.holders else None
    if start and start.queue == GATE_QUEUE and slots.own_limit(ctx, slot.rule_id):
        slots.renew_leases(ctx, start)
        return
    slots.expire(ctx, slot)
    _wake(ctx, [slot.rule_id])


def follow_rule(ctx: HandlerContext, changed: RuleRevised) -> None:
    if changed.before is not None and changed.before.rule_type == ParallelLimit.NAME:
        _follow_limit(ctx, changed.rule.id)


def wake_page(ctx: HandlerContext, page: PageDue) -> None:
    if isinstance(work := page.work, Wake):
        _follow_limit(ctx, work.rule_id)
    elif isinstance(work, Lend):
        _wake_inside(ctx, caller := Holder(uow_id=work.uow_id, step_id=work.step_id, key=work.key))
        for rule_id in _limits_inside(ctx, caller):
            _break_deadlock(ctx, rule_id)


def look_behind(ctx: HandlerContext, cleared: StepsCleared) -> None:
    """The waiters that have just been dropped may have hidden a deadlock."""
    for queue in dict.fromkeys(queue for _, queue in places_in(cleared.steps)):
        if queue.startswith(_QUEUE):
            _break_deadlock(ctx, queue.removeprefix(_QUEUE))


def _follow_limit(ctx: HandlerContext, rule_id: str) -> None:
    queue, most = queue_of_limit(rule_id), backlog.page_size(ctx)
    if is_deleted := ctx.get(RULES, rule_id) is None:
        slots.drop_some(ctx, rule_id, most)
    if not _is_full(ctx, rule_id):
        load_ahead(ctx, {queue: most})
    _wake(ctx, [rule_id])
    if is_deleted and ordered.count(ctx, SLOTS, rule_id):
        backlog.defer(ctx, queue, Wake(rule_id=rule_id))
