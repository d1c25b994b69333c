"""An approval under a guard covers one start, and one more for each `retry` that habitus gave."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.approvals import records
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS
from habitus.memory.rules.case import COMPLETED, Case, Decision
from habitus.memory.rules.waiters import Waiter, uow_of
from habitus.memory.shards import steps_of
from habitus.memory.uows import Cover, Uow


def take(ctx: HandlerContext, uow: Uow, step_id: str) -> Cover | None:
    """Any start uses it up, whether or not it covers that one."""
    return steps_of(ctx, uow, step_id).covers.pop(step_id, None)


def approve_again(
    ctx: HandlerContext, uow: Uow, step_id: str, cover: Cover, decision: Decision
) -> None:
    cover.state = "running"
    steps_of(ctx, uow, step_id).covers[step_id] = cover
    for place in cover.approvals:
        if approval := ctx.edit(APPROVAL_RECORDS, *place):
            approval.further_starts, approval.step_ended = approval.further_starts + 1, None
    decision.verdict, decision.rule_id, decision.rule_scope = "approve", None, None
    decision.params["decided_by"] = records.decided_by(ctx, cover.approvals)
    why = "It was approved for an earlier attempt, and has not changed."
    decision.reason = f"{decision.reason} {why}".lstrip()


def note_asked(ctx: HandlerContext, waiter: Waiter) -> None:
    steps = steps_of(ctx, uow_of(ctx, waiter), waiter.step_id)
    steps.covers[waiter.step_id] = Cover(state="asked")


def grant(ctx: HandlerContext, waiter: Waiter) -> None:
    covers = steps_of(ctx, uow_of(ctx, waiter), waiter.step_id).covers
    if waiter.digest:
        approvals = list(waiter.approvals)
        covers[waiter.step_id] = Cover(state="running", digest=waiter.digest, approvals=approvals)
    else:  # no guard has seen its data, so its next start asks again
        covers.pop(waiter.step_id, None)


def recall(ctx: HandlerContext, uow: Uow, case: Case) -> None:
    """Before a failure is answered."""
    cover = steps_of(ctx, uow, case.step_id).covers.get(case.step_id)
    case.is_unapproved = cover is not None and cover.state == "asked"


def note_ending(ctx: HandlerContext, uow: Uow, case: Case, decision: Decision) -> None:
    covers = steps_of(ctx, uow, case.step_id).covers
    if (cover := covers.get(case.step_id)) is None or cover.state == "asked":
        return
    for place in cover.approvals:
        if approval := ctx.edit(APPROVAL_RECORDS, *place):
            approval.step_ended = "completed" if case.kind == COMPLETED else "failed"
    if case.kind == COMPLETED or decision.verdict != "retry":
        del covers[case.step_id]
    else:
        cover.state = "retried"
