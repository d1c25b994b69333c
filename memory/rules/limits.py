"""The queues of `parallel_limit` rules: who waits for a slot, and who gets it."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules import impact, slots
from habitus.memory.rules.case import Case
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.match import in_shadow_mode, matching
from habitus.memory.rules.slots import SLOTS, Slot
from habitus.memory.rules.types import ParallelLimit
from habitus.memory.rules.waiters import WAITERS, Waiter, command, park, unpark, uow_of
from habitus.memory.uows import Start
from habitus.schemas.envelope import Json
from habitus.schemas.times import SECOND

_ROOM = "There is room for this step now."


def admit(ctx: HandlerContext, waiter: Waiter, reason: str) -> Json:
    """`proceed`, taking a slot of each of the step's limits, or `wait` if one is full."""
    full = _first_full(ctx, waiter)
    if full is None:
        return _proceed(ctx, waiter, reason)
    reason = f"{ctx.count(SLOTS, full)} such steps are running, and no more may."
    output = command(ctx, waiter, "wait", reason, rule_id=full)
    _queue_up(ctx, waiter, full)
    return output


def free(ctx: HandlerContext, start: Start) -> None:
    """The step is no longer running."""
    for lender in slots.give_back(ctx, start):
        _wake_inside(ctx, lender)
    _wake(ctx, list(start.slots))


def _limit(ctx: HandlerContext, rule_id: str) -> ParallelLimit | None:
    rule = own_rules(ctx).live(rule_id)
    if rule and rule.stored.status == "active" and rule.in_force(rule.stored.agent_id, ctx.time):
        return rule.type if isinstance(rule.type, ParallelLimit) else None
    return None


def _is_full(ctx: HandlerContext, rule_id: str) -> bool:
    limit = None if in_shadow_mode(ctx) else _limit(ctx, rule_id)
    return limit is not None and ctx.count(SLOTS, rule_id) >= limit.max_parallel


def _first_full(ctx: HandlerContext, waiter: Waiter) -> str | None:
    if waiter.commands:
        _add_newer_limits(ctx, waiter)
    full = (rule_id for rule_id in waiter.limits if _is_full(ctx, rule_id))
    return next((rule_id for rule_id in full if not slots.borrowable(ctx, waiter, rule_id)), None)


def _add_newer_limits(ctx: HandlerContext, waiter: Waiter) -> None:
    """Those saved while it waited, unless they need its `data` or `context`, which are gone."""
    case = Case(waiter.kind, waiter.name, waiter.step_id, ctx.time, waiter.agent_id)
    for rule, _, shadow in matching(ctx, case):
        if isinstance(rule.type, ParallelLimit) and not shadow and rule.id not in waiter.limits:
            waiter.limits.append(rule.id)


def queue_of_limit(rule_id: str) -> str:
    return f"limit:{rule_id}"


def _queue_up(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> None:
    park(ctx, waiter, queue_of_limit(rule_id))
    impact.count_wait(ctx, uow_of(ctx, waiter), waiter.step_id, rule_id)
    if waiter.callers:
        for caller in slots.callers_of(ctx, waiter):
            caller.blocked_by[waiter.key] = rule_id
        _break_deadlock(ctx, rule_id)


def _dequeue(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> None:
    unpark(ctx, waiter, queue_of_limit(rule_id))
    for caller in slots.callers_of(ctx, waiter):
        caller.blocked_by.pop(waiter.key, None)


def _proceed(ctx: HandlerContext, waiter: Waiter, reason: str) -> Json:
    start = None
    for rule_id in waiter.limits:
        if limit := _limit(ctx, rule_id):
            due = ctx.stamp + round(limit.lease_seconds * SECOND) + 1
            start = slots.take(ctx, waiter, rule_id, due)
    output = command(ctx, waiter, "proceed", reason, rule_id=waiter.rule_id)
    if start is not None:
        _wake_inside(ctx, start)
    return output


def _advance(ctx: HandlerContext, waiter: Waiter, rule_id: str) -> None:
    _dequeue(ctx, waiter, rule_id)
    if (full := _first_full(ctx, waiter)) is not None:
        _queue_up(ctx, waiter, full)
    else:
        _proceed(ctx, waiter, _ROOM)


def _wake(ctx: HandlerContext, rule_ids: list[str]) -> None:
    """Let waiters go on, oldest first, while these limits have room."""
    while heads := [
        (waiter.key, rule_id, waiter)
        for rule_id in set(rule_ids)
        if not _is_full(ctx, rule_id) and (waiter := ctx.first(WAITERS, queue_of_limit(rule_id)))
    ]:
        _, rule_id, waiter = min(heads)
        _advance(ctx, waiter, rule_id)
    for rule_id in rule_ids:
        _break_deadlock(ctx, rule_id)


def _wake_inside(ctx: HandlerContext, caller: Start) -> None:
    """Each of the caller's slots goes to the oldest step inside it that waits for one."""
    for rule_id in list(caller.slots):
        while (waiter := _first_inside(ctx, caller, rule_id)) is not None:
            if not slots.borrowable(ctx, waiter, rule_id):
                break
            _advance(ctx, waiter, rule_id)


def _first_inside(ctx: HandlerContext, caller: Start, rule_id: str) -> Waiter | None:
    keys = (key for key, wanted in caller.blocked_by.items() if wanted == rule_id)
    return next(
        filter(None, (ctx.get(WAITERS, key, queue_of_limit(rule_id)) for key in keys)), None
    )


def _break_deadlock(ctx: HandlerContext, rule_id: str) -> None:
    """Two callers may each hold what a step inside the other waits for. One then goes over."""
    if found := _deadlocked(ctx, rule_id, frozenset()):
        waiter, wanted = found
        _dequeue(ctx, waiter, wanted)
        _proceed(ctx, waiter, "The steps that hold this limit's slots are waiting for each other.")


def _deadlocked(
    ctx: HandlerContext, rule_id: str, stuck: frozenset[str]
) -> tuple[Waiter, str] | None:
    """A waiter of the deadlock with its limit, if none of this limit's slots can ever come free."""
    if not _is_full(ctx, rule_id):
        return None
    stuck, found = stuck | {rule_id}, None
    for key in ctx.keys(SLOTS, rule_id):
        if (holder := slots.holder_of(ctx, rule_id, key)) is None:
            return None
        for wanted in dict.fromkeys(holder.blocked_by.values()):
            waiter = _first_inside(ctx, holder, wanted)
            if waiter and (wanted in stuck or _deadlocked(ctx, wanted, stuck)):
                found = found or (waiter, wanted)
                break
        else:
            return None
    return found


def end_lease(ctx: HandlerContext, slot: Slot) -> None:
    slots.expire(ctx, slot)
    _wake(ctx, [slot.rule_id])


def follow_rule(ctx: HandlerContext, changed: RuleRevised) -> None:
    if changed.before is not None and changed.before.rule_type == ParallelLimit.NAME:
        if changed.after is None:
            ctx.delete_group(SLOTS, changed.rule.id)
        _wake(ctx, [changed.rule.id])
