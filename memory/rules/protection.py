"""A protected step on its user's lane: how long it has been trying, and what the gate hears of it.

Failures go to the gate at once. While a dependency is healthy its successes go as sums, and each
failure takes the sum so far with it, so that the gate sees the two in their true proportion.
"""

from math import ceil

from habitus.memory.fleet.messages import Calls
from habitus.memory.fleet.outcomes import outcome_of
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.case import Case, Decision
from habitus.memory.rules.permits import caller_of, is_out_for, send_back
from habitus.memory.rules.types import is_the_vendors
from habitus.memory.shards import steps_of
from habitus.memory.uows import Struggle, Uow
from habitus.schemas.times import SECOND

_SUMMED_FOR = SECOND


class Successes(Record):
    calls: Calls


SUCCESSES = Table("unsent_successes", Successes, per_lane=True)  # by plugin


def recall(ctx: HandlerContext, uow: Uow, case: Case) -> None:
    """Note in a failure's case what the rule decides by."""
    if struggle := steps_of(ctx, uow, case.step_id).struggles.get(case.step_id):
        case.waited_ms, case.excused = ctx.stamp - struggle.since, struggle.excused
    case.in_outage = case.health is not None and is_out_for(ctx, case.health)


def note_ending(ctx: HandlerContext, uow: Uow, case: Case, decision: Decision) -> None:
    """For a step that is protected, has a permit, or has been struggling."""
    if uow.struggles or uow.shards or case.error:
        _note_struggle(ctx, uow, case, decision)
    calls = _calls_to_send(ctx, case) if case.protection and case.plugin else None
    if calls or case.permit:
        send_back(ctx, case.permit, calls, has_run=True)


def send_successes(ctx: HandlerContext, unsent: Successes) -> None:
    ctx.drop(SUCCESSES, unsent.calls.plugin)
    send_back(ctx, None, unsent.calls)


def _note_struggle(ctx: HandlerContext, uow: Uow, case: Case, decision: Decision) -> None:
    struggles = steps_of(ctx, uow, case.step_id).struggles
    if case.error is None or decision.verdict != "retry":
        struggles.pop(case.step_id, None)
    elif case.protection and is_the_vendors(case):
        struggle = struggles.setdefault(case.step_id, Struggle(since=ctx.stamp))
        is_throttled = case.error.code == "429"
        struggle.excused = case.attempt if case.in_outage else struggle.excused + is_throttled


def _calls_to_send(ctx: HandlerContext, case: Case) -> Calls | None:
    plugin, rule, error = case.plugin or "", case.protection or "", case.error
    unsent = ctx.edit(SUCCESSES, plugin)
    calls = unsent.calls if unsent else Calls(plugin=plugin, rule=rule)
    if error is not None or case.health is not None or (case.permit and case.permit.plugin):
        calls.outcome, calls.caller = outcome_of(error) if error else "answered", caller_of(ctx)
        calls.retry_after_ms = ceil((error and error.retry_after_ms) or 0)
    else:
        if not calls.successes or (calls.succeeded_for and calls.succeeded_for != caller_of(ctx)):
            calls.succeeded_for = "" if calls.successes else caller_of(ctx)
        calls.successes, calls.succeeded_at = calls.successes + 1, ctx.stamp
        if unsent is None and case.permit is None:
            ctx.put(SUCCESSES, Successes(calls=calls, due=ctx.stamp + _SUMMED_FOR), plugin)
            return None
        if unsent and case.permit is None and ctx.stamp < (unsent.due or 0):
            return None
    if unsent is not None:
        ctx.drop(SUCCESSES, plugin)
    return calls
