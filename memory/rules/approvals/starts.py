"""What a start that needs approval has still to get, and when it has it all."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.approvals import covers, guards, records, terms, votes
from habitus.memory.rules.approvals.wording import why_undecided
from habitus.memory.rules.case import STARTED, Case, Decision
from habitus.memory.rules.index import Rule, shared_rules
from habitus.memory.rules.waiters import Waiter, uow_of
from habitus.memory.shards import steps_of
from habitus.memory.uows import Uow
from habitus.memory.values import digest
from habitus.schemas.steps import StepEvent


def follow(
    ctx: HandlerContext,
    uow: Uow,
    event: StepEvent,
    case: Case,
    rules: list[Rule],
    decision: Decision,
) -> None:
    """Approve a start that an earlier approval covers, and note how an approved one ends.

    `rules` are all whose triggers hold, but for those in shadow.
    """
    if case.kind != STARTED:
        covers.note_ending(ctx, uow, case, decision)
        return
    cover = covers.take(ctx, uow, case.step_id)
    if not case.guards:
        return
    mark_as_write(ctx, uow, case.step_id)
    may_cover = decision.verdict is None and cover is not None and cover.state == "retried"
    if cover and may_cover and cover.digest == terms.digest(ctx, guards.of(case, rules), event):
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
    for guard, demanded in zip(asking, waiter.terms, strict=True):
        demanded.undecided = why_undecided(guard.stored.trigger, case)
    if not asking:
        waiter.terms = [terms.of_a_mark(ctx.owner, case.data, show)]
        return
    waiter.digest = terms.digest(ctx, guards.of(case, rules), event)
    covers.note_asked(ctx, waiter)
    if not all(one.may_be_learned for one in waiter.terms):
        waiter.bound_by = waiter.bound_value = None


def guards_tried(ctx: HandlerContext, case: Case) -> list[str]:
    """The enforced ones that the start has been tried against, whether or not they held."""
    fitting = shared_rules(ctx).for_step(case.name, case.step_id, case.kind)
    return [_trial(r) for r in fitting if r.is_guard and r.stored.enforced and not r.shadow]


def add_newer_guards(ctx: HandlerContext, waiter: Waiter, case: Case, rules: list[Rule]) -> None:
    """Those enforced while it waited. Its `data` is gone, so they fail closed and show nothing."""
    newer = [
        guard
        for guard in guards.unpassed(case, rules)
        if guard.stored.enforced and _trial(guard) not in waiter.guards_tried
    ]
    if newer:
        waiter.guards_tried += [_trial(guard) for guard in newer]
        waiter.terms = [terms.of_guard(guard, ctx.owner, waiter.actor_id) for guard in newer]
        waiter.needs_approval, waiter.is_approved, waiter.digest = True, False, ""
        waiter.params = waiter.bound_by = waiter.bound_value = None
        mark_as_write(ctx, uow_of(ctx, waiter), waiter.step_id)
        covers.note_asked(ctx, waiter)
        move_on(ctx, waiter)


def move_on(ctx: HandlerContext, waiter: Waiter) -> None:
    """To the terms that the answers so far do not meet. With none left, the start is approved."""
    votes.pass_those_answered(ctx, waiter)
    if not waiter.terms:
        waiter.needs_approval, waiter.is_approved = False, True
        waiter.rule_id = waiter.rule_scope = None
        waiter.params = {"decided_by": records.decided_by(ctx, waiter.approvals)}
        covers.grant(ctx, waiter)


def _trial(guard: Rule) -> str:
    """With another trigger it may hold for a start that it let by."""
    return digest([guard.key, guard.stored.trigger])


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
