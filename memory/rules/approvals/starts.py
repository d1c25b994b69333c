"""What becomes of a start that needs approval, before anybody is asked."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.approvals import covers, guards, records, terms
from habitus.memory.rules.case import Case, Decision
from habitus.memory.rules.index import Rule, shared_rules
from habitus.memory.rules.waiters import Waiter, uow_of
from habitus.memory.shards import steps_of
from habitus.memory.uows import Uow
from habitus.schemas.steps import StepEvent


def follow(
    ctx: HandlerContext,
    uow: Uow,
    event: StepEvent,
    case: Case,
    rules: list[Rule],
    decision: Decision,
) -> None:
    """Approve the start if an earlier approval covers it. `rules` are as for `guards`."""
    cover = covers.take(ctx, uow, case.step_id)
    if not case.guards:
        return
    mark_as_write(ctx, uow, case.step_id)
    may_cover = decision.verdict is None and cover is not None and cover.state == "retried"
    if cover and may_cover and cover.digest == _digest(ctx, event, case, rules):
        covers.approve_again(ctx, uow, case.step_id, cover, decision)
    elif decision.verdict == "approve" or (not decision.verdict and guards.unpassed(case, rules)):
        _record_passes(ctx, event, case, rules)


def mark_as_write(ctx: HandlerContext, uow: Uow, step_id: str) -> None:
    """As its engine's mark would have."""
    steps = steps_of(ctx, uow, step_id)
    if step_id not in steps.approval_steps:
        steps.approval_steps[step_id] = max(steps.write_steps.pop(step_id, 0), 1)


def set_terms(
    ctx: HandlerContext, waiter: Waiter, event: StepEvent, case: Case, rules: list[Rule]
) -> None:
    """Of a start that is going to ask. A guard's approval stands for that of its engine's mark."""
    show = event.step.show or ()
    # None is left if the rule that would have approved was itself passed over.
    asking = guards.unpassed(case, rules) or guards.of(case, rules)
    waiter.terms = [terms.of_guard(g, ctx.owner, waiter.actor_id, case.data, show) for g in asking]
    if not asking:
        waiter.terms = [terms.of_a_mark(ctx.owner, case.data, show)]
        return
    waiter.digest = _digest(ctx, event, case, rules)
    covers.note_asked(ctx, waiter)
    if waiter.terms[0].names_approvers:  # nothing is learned from these
        waiter.bound_by = waiter.bound_value = None


def guards_tried(ctx: HandlerContext, case: Case) -> list[str]:
    """The enforced ones that the start has been tried against, whether or not they held."""
    fitting = shared_rules(ctx).for_step(case.name, case.step_id, case.kind)
    return [r.key for r in fitting if r.is_guard and r.stored.enforced and not r.shadow]


def add_newer_guards(ctx: HandlerContext, waiter: Waiter, case: Case, rules: list[Rule]) -> bool:
    """Those enforced while it waited. Its `data` is gone, so they fail closed and show nothing."""
    newer = [
        guard
        for guard in guards.unpassed(case, rules)
        if guard.stored.enforced and guard.key not in waiter.guards_tried
    ]
    if newer:
        waiter.guards_tried += [guard.key for guard in newer]
        waiter.terms = [terms.of_guard(guard, ctx.owner, waiter.actor_id) for guard in newer]
        waiter.needs_approval, waiter.is_approved, waiter.digest = True, False, ""
        waiter.params = waiter.bound_by = waiter.bound_value = None
        mark_as_write(ctx, uow_of(ctx, waiter), waiter.step_id)
        covers.note_asked(ctx, waiter)
    return bool(newer)


def _digest(ctx: HandlerContext, event: StepEvent, case: Case, rules: list[Rule]) -> str:
    return terms.digest(ctx, guards.of(case, rules), case.name, case.data, event.step.show or ())


def _record_passes(ctx: HandlerContext, event: StepEvent, case: Case, rules: list[Rule]) -> None:
    """That a rule answered in the place of named approvers is part of the record."""
    for guard in guards.of(case, rules):
        approving = guards.passed_by(guard, case, rules)
        if approving is not None and guards.demands(guard).approvers is not None:
            start = Waiter.of(event, case, key="")
            demanded = terms.of_guard(guard, ctx.owner, start.actor_id)
            demanded.approvers, demanded.escalate_to, demanded.fields = [], [], []
            approval = records.begin(ctx, start, demanded, event.id)
            approval.approved_by_rule = terms.cite(approving)
            records.end(ctx, approval, "approved")
