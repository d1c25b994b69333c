"""A protected step on its user's lane: how long it has been trying, and what the gate hears of it.

Failures go to the gate at once. While a dependency is healthy its successes go as sums, and each
failure takes the sum so far with it, so that the gate sees the two in their true proportion.
"""

from math import ceil

from habitus.memory.fleet.health import HEALTH
from habitus.memory.fleet.messages import Calls
from habitus.memory.fleet.outcomes import outcome_of
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.case import COMPLETED, Case, Decision
from habitus.memory.rules.permits import caller_of, is_out_for, send_back
from habitus.memory.shards import shard_of, steps_of
from habitus.memory.uows import UOWS, Protected, StepsCleared, Uow, UowEnded
from habitus.schemas.steps import StepAbandoned
from habitus.schemas.times import HOUR, SECOND

_SUMMED_FOR = SECOND
_COMES_BACK_WITHIN = 2 * HOUR


class Successes(Record):
    calls: Calls


SUCCESSES = Table("unsent_successes", Successes, per_lane=True)  # by plugin


def note_start(ctx: HandlerContext, uow: Uow, case: Case, *, is_running: bool) -> None:
    """A first attempt that was held and given up is the same step when its engine comes back."""
    steps = uow if uow.shards is None else shard_of(ctx, uow, case.step_id)
    known = steps.protected.get(case.step_id)
    if known and (case.attempt > 1 or ctx.stamp - known.held_at < _COMES_BACK_WITHIN):
        known.is_running = is_running
    else:
        steps.protected[case.step_id] = Protected(case.plugin or "", ctx.stamp, is_running)


def recall(ctx: HandlerContext, uow: Uow, case: Case) -> None:
    """Note in a failure's case what the rule decides by."""
    if known := steps_of(ctx, uow, case.step_id).protected.get(case.step_id):
        case.waited_ms, case.excused = ctx.stamp - known.since, known.excused
    case.in_outage = case.health is not None and is_out_for(ctx, case.health)


def note_ending(ctx: HandlerContext, uow: Uow, case: Case, decision: Decision) -> None:
    """For a step that is protected or was, or that has a permit."""
    steps = uow if uow.shards is None else shard_of(ctx, uow, case.step_id)
    if decision.verdict != "retry":
        steps.protected.pop(case.step_id, None)
    elif case.protection and case.plugin and case.error:
        known = steps.protected.setdefault(case.step_id, Protected(case.plugin, ctx.stamp))
        known.is_running = False
        throttled = (case.error.tries or 1) if case.error.code == "429" else 0
        known.excused = case.attempt if case.in_outage else known.excused + throttled
    calls = _calls_to_send(ctx, case) if case.protection else None
    if calls or case.permit:
        send_back(ctx, case.permit, calls, has_run=True)


def note_abandoned(ctx: HandlerContext, event: StepAbandoned) -> None:
    uow = ctx.edit(UOWS, event.uow_id)
    if uow and (known := steps_of(ctx, uow, event.step.id).protected.get(event.step.id)):
        known.is_running = False


def settle_with_uow(ctx: HandlerContext, ended: UowEnded | StepsCleared) -> None:
    """An engine need not report completions: a step that ran in a completed UOW has succeeded."""
    for steps in ended.steps if ended.status == "COMPLETED" else ():
        for step_id, known in steps.protected.items():
            if not known.is_running:
                continue
            case = Case(COMPLETED, "", step_id, ctx.time, plugin=known.plugin)
            case.health = ctx.get(HEALTH, known.plugin)
            if (twins := steps.starts.get(step_id)) and twins.open:
                case.permit, twins.open[0].permit = twins.open[0].permit, None
            send_back(ctx, case.permit, _calls_to_send(ctx, case), has_run=True)


def send_successes(ctx: HandlerContext, unsent: Successes) -> None:
    ctx.drop(SUCCESSES, unsent.calls.plugin)
    send_back(ctx, None, unsent.calls)


def _calls_to_send(ctx: HandlerContext, case: Case) -> Calls | None:
    plugin, error, permit = case.plugin or "", case.error, case.permit
    unsent = ctx.edit(SUCCESSES, plugin)
    calls = unsent.calls if unsent else Calls(plugin=plugin, rule=case.protection or "")
    if error is not None or case.health is not None or (permit and permit.plugin):
        calls.outcome, calls.caller = outcome_of(error) if error else "answered", caller_of(ctx)
        calls.retry_after_ms = ceil((error and error.retry_after_ms) or 0)
        calls.is_lost = case.may_have_written
    else:
        if not calls.successes:
            calls.succeeded_for = caller_of(ctx)
        elif calls.succeeded_for and calls.succeeded_for != caller_of(ctx):
            calls.succeeded_for = ""
        calls.successes, calls.succeeded_at = calls.successes + 1, ctx.stamp
        if unsent is None:
            ctx.put(SUCCESSES, Successes(calls=calls, due=ctx.stamp + _SUMMED_FOR), plugin)
        if unsent is None or ctx.stamp < (unsent.due or 0):
            return None
    if unsent is not None:
        ctx.drop(SUCCESSES, plugin)
    return calls
