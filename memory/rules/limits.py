"""The slots and queues of `parallel_limit` rules."""

from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.memory.rules import effectiveness
from habitus.memory.rules.book import own_book
from habitus.memory.rules.case import Case
from habitus.memory.rules.decide import in_shadow_mode, matching
from habitus.memory.rules.lifecycle import RuleChanged
from habitus.memory.rules.types.parallel_limit import ParallelLimit
from habitus.memory.rules.waiters import WAITERS, Waiter, command, park, unpark, uow_of
from habitus.memory.uows import Uow, UowEnded, UowForgotten
from habitus.schemas.envelope import Json
from habitus.schemas.times import SECOND


class Slot(Record):
    rule_id: str
    uow_id: str
    step_id: str


SLOTS = Table("slot", Slot)  # grouped by rule id


def admit(turn: Turn, waiter: Waiter, reason: str) -> Json:
    """`proceed`, taking a slot of each of the step's limits, or `wait` if one is full."""
    full = _first_full(turn, waiter)
    if full is None:
        return _proceed(turn, waiter, reason)
    reason = f"{turn.count(SLOTS, full)} such steps are running, and no more may."
    output = command(turn, waiter, "wait", reason, rule_id=full)
    _queue_up(turn, waiter, full)
    return output


def free(turn: Turn, uow: Uow, step_id: str) -> None:
    """The step is no longer running."""
    rule_ids = uow.slots.pop(step_id, ())
    for rule_id in rule_ids:
        turn.delete(SLOTS, compound(uow.id, step_id), rule_id)
    _wake(turn, list(rule_ids))


def _limit(turn: Turn, rule_id: str) -> ParallelLimit | None:
    rule = own_book(turn).live(rule_id)
    if rule and rule.stored.status == "active" and rule.in_force(rule.stored.agent_id, turn.time):
        return rule.type if isinstance(rule.type, ParallelLimit) else None
    return None


def _is_full(turn: Turn, rule_id: str) -> bool:
    limit = None if in_shadow_mode(turn) else _limit(turn, rule_id)
    return limit is not None and turn.count(SLOTS, rule_id) >= limit.max_parallel


def _first_full(turn: Turn, waiter: Waiter) -> str | None:
    if waiter.commands:
        _add_newer_limits(turn, waiter)
    return next((rule_id for rule_id in waiter.limits if _is_full(turn, rule_id)), None)


def _add_newer_limits(turn: Turn, waiter: Waiter) -> None:
    """Those saved while it waited, unless they need its `data` or `context`, which are gone."""
    case = Case(waiter.kind, waiter.name, waiter.step_id, turn.time, waiter.agent_id)
    for rule, _, shadow in matching(turn, case):
        if isinstance(rule.type, ParallelLimit) and not shadow and rule.id not in waiter.limits:
            waiter.limits.append(rule.id)


def queue_of_limit(rule_id: str) -> str:
    return f"limit:{rule_id}"


def _queue_up(turn: Turn, waiter: Waiter, rule_id: str) -> None:
    park(turn, waiter, queue_of_limit(rule_id))
    effectiveness.count(turn, uow_of(turn, waiter), waiter.step_id, rule_id)


def _proceed(turn: Turn, waiter: Waiter, reason: str) -> Json:
    for rule_id in waiter.limits:
        if limit := _limit(turn, rule_id):
            due = turn.stamp + round(limit.lease_seconds * SECOND) + 1
            slot = Slot(rule_id=rule_id, uow_id=waiter.uow_id, step_id=waiter.step_id, due=due)
            turn.put(SLOTS, slot, compound(waiter.uow_id, waiter.step_id), rule_id)
            uow_of(turn, waiter).slots.setdefault(waiter.step_id, []).append(rule_id)
    return command(turn, waiter, "proceed", reason, rule_id=waiter.rule_id)


def _wake(turn: Turn, rule_ids: list[str]) -> None:
    """Let waiters go on, oldest first, while these limits have room."""
    while heads := [
        (waiter.key, rule_id, waiter)
        for rule_id in set(rule_ids)
        if not _is_full(turn, rule_id) and (waiter := turn.first(WAITERS, queue_of_limit(rule_id)))
    ]:
        _, rule_id, waiter = min(heads)
        unpark(turn, waiter, queue_of_limit(rule_id))
        if (full := _first_full(turn, waiter)) is not None:
            _queue_up(turn, waiter, full)
        else:
            _proceed(turn, waiter, "There is room for this step now.")


def _free_all(turn: Turn, uow: Uow) -> None:
    for step_id in list(uow.slots):
        free(turn, uow, step_id)


def _end_lease(turn: Turn, slot: Slot) -> None:
    turn.delete(SLOTS, compound(slot.uow_id, slot.step_id), slot.rule_id)
    _wake(turn, [slot.rule_id])


def _follow_rule(turn: Turn, changed: RuleChanged) -> None:
    if changed.before is not None and changed.before.rule_type == ParallelLimit.NAME:
        if changed.after is None:
            turn.delete_group(SLOTS, changed.rule.id)
        _wake(turn, [changed.rule.id])


WIRING = [
    when_due(SLOTS, _end_lease),
    on(RuleChanged, _follow_rule),
    on(UowEnded, lambda turn, ended: _free_all(turn, ended.uow)),
    on(UowForgotten, lambda turn, forgotten: _free_all(turn, forgotten.uow)),
]
