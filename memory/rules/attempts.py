"""Which attempts of a UOW are open, and which of them a step event is about.

Only those that hold something are followed: a place in a queue, a slot, a permit or a cache's key.
"""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules import impact, limits, questions, slots, starts
from habitus.memory.rules.approvals.records import Ending
from habitus.memory.rules.case import COMPLETED, FAILED, STARTED, Case, Decision
from habitus.memory.rules.index import RuleIndex, shared_rules
from habitus.memory.rules.waiters import StepReleased, Waiter, next_key, uow_of
from habitus.memory.shards import carry_over, make_room, shard_of, steps_of
from habitus.memory.uows import (
    UOWS,
    Shard,
    Start,
    Starts,
    Steps,
    StepsCleared,
    Uow,
    UowEnded,
    UowForgotten,
)
from habitus.schemas.steps import Step, StepAbandoned, StepEvent, StepFailed

# Of one id, beyond those with a waiter: an engine may never report completions.
_MOST_FOLLOWED = 64


def follow(ctx: HandlerContext, uow: Uow, event: StepEvent, case: Case) -> bool:
    """Close the attempt that the event ends or replaces, and recall if its step is a write.

    False if another step, or another attempt, may be mistaken for this one.
    """
    steps = recall_effect(ctx, uow, event.step, case)
    if not (steps.starts or steps.slots) or (twins := _starts(steps, uow, case.step_id)) is None:
        return True
    if case.kind == STARTED:
        return _replace(ctx, uow, event, twins, case.attempt)
    return _end(ctx, uow, event, twins, case)


def recall_effect(ctx: HandlerContext, uow: Uow, step: Step, case: Case) -> Steps:
    """Mark the case as a write if its step began as one. Returns where the step is kept."""
    if uow.remains is not None:
        carry_over(ctx, uow, uow.remains, step.id)
    steps = make_room(ctx, uow, step.id)
    approvals, writes = steps.approval_steps, steps.write_steps
    if approvals and case.kind == STARTED and case.attempt == 1 and approvals.get(step.id) == 0:
        del approvals[step.id]  # only now is it a new step
    if (step.type and step.is_approval) or step.id in approvals:
        case.is_write = True
        approvals[step.id] = _unfinished(approvals.get(step.id, 0), step, case)
    elif step.effect == "write" or step.id in writes:
        case.is_write |= step.effect is None  # it was said at the start, and not again
        if unfinished := _unfinished(writes.pop(step.id, 0), step, case):
            writes[step.id] = unfinished
    return steps


def begin(
    ctx: HandlerContext,
    uow: Uow,
    case: Case,
    rules: RuleIndex,
    decision: Decision,
    waiter: Waiter | None,
) -> None:
    """The step is going to run, or to wait."""
    is_needed = bool(decision.limits) or (
        "cache" in rules.actions and _is_under_a_cache(rules, case)
    )
    if "cache" in case.shared_actions:
        is_needed |= _is_under_a_cache(shared_rules(ctx), case)
    steps = uow if uow.shards is None else shard_of(ctx, uow, case.step_id)
    if (twins := steps.starts.get(case.step_id)) is not None:
        others = starts.foremost(ctx, uow, twins)
        if others and (is_needed or any(start.needs_its_ending for start in others)):
            _notify_of_ambiguity(ctx, uow, case)
        if waiter is None and starts.count(twins) >= _MOST_FOLLOWED:
            return
    elif waiter is None and not is_needed:
        return
    # A line is in the order of its keys, so there even a step that never waits needs one.
    key = waiter.key if waiter else next_key(ctx) if twins and twins.lines else ""
    start = Start(key=key, name=case.name, attempt=case.attempt, needs_its_ending=is_needed)
    starts.add(ctx, uow, case.step_id, start)


def failures(ctx: HandlerContext, uow: Uow, step_id: str) -> int:
    """How often the step has failed since it last completed."""
    return (uow if uow.shards is None else shard_of(ctx, uow, step_id)).failures.get(step_id, 0)


def count_ending(ctx: HandlerContext, uow: Uow, case: Case, decision: Decision) -> None:
    step_id = case.step_id
    steps = uow if uow.shards is None else shard_of(ctx, uow, step_id)
    applications = steps.applications.get(step_id)
    if case.kind == FAILED:
        steps.failures[step_id] = steps.failures.get(step_id, 0) + 1
        if applications:
            impact.settle_retries(ctx, applications, decision.exhausted)
    elif case.kind == COMPLETED:
        steps.failures.pop(step_id, None)
        if applications:
            impact.settle_retries(ctx, applications)


def _unfinished(before: int, step: Step, case: Case) -> int:
    """One payment's completion must not clear the way for its twin's repeat."""
    if case.kind == COMPLETED:
        return max(before - 1, 0)
    is_another = case.kind == STARTED and (step.is_approval or case.attempt == 1)
    return max(before + (is_another and not step.names_one_call), 1)


def _is_under_a_cache(rules: RuleIndex, case: Case) -> bool:
    """Even if the rule's trigger does not hold, since it may hold for this step's twin."""
    return any(
        rule.stored.action == "cache" and rule.is_for(case)
        for rule in rules.for_step(case.name, case.step_id, STARTED)
    )


def _notify_of_ambiguity(ctx: HandlerContext, uow: Uow, case: Case) -> None:
    if case.step_id not in (told := steps_of(ctx, uow, case.step_id).ambiguous_steps):
        told[case.step_id] = True
        message = (
            f"Two steps with the id {case.step_id} ran at once in {uow.id}, so their endings "
            "cannot be told apart, and neither is cached. Give each an id of its own."
        )
        ctx.notify("ambiguous_step", message, uow_id=uow.id, step_id=case.step_id)


def _starts(steps: Steps, uow: Uow, step_id: str) -> Starts | None:
    if step_id in steps.slots:
        slots.upgrade(steps, uow.id, step_id)
    return steps.starts.get(step_id)


def _replace(ctx: HandlerContext, uow: Uow, event: StepEvent, twins: Starts, attempt: int) -> bool:
    # A counted attempt is higher just because some step of this id has failed.
    stated, is_the_same = event.attempt or 1, event.step.names_one_call
    others = starts.foremost(ctx, uow, twins)
    earlier = next((s for s in others if s.attempt < stated or is_the_same), None)
    if twins.failed and attempt > 1:
        twins.failed -= 1  # it is the one that failed, and its twin still runs
    elif earlier is not None:
        twins.replaced = max(twins.replaced, earlier.attempt)
        _close(ctx, uow, twins, earlier)
    twins.shared = bool(twins.open or twins.lines)
    return not twins.shared


def _end(
    ctx: HandlerContext,
    uow: Uow,
    event: StepEvent | StepAbandoned,
    twins: Starts,
    case: Case | None = None,
) -> bool:
    """Its permit is left in the `case`, to go back together with how the call ended."""
    step, attempt, others = event.step, event.attempt, starts.foremost(ctx, uow, twins)
    if attempt and attempt <= twins.replaced and all(s.attempt > attempt for s in others):
        return False  # a dead attempt's late word
    abandoned = type(event) is StepAbandoned
    # An engine that goes on without an answer still owes the question one.
    ended = [
        start
        for start in others
        if abandoned
        or not questions.is_question(start.queue)
        or _is_bypassed(ctx, event, start, others)
    ]
    # Of several, it is one that runs rather than one that waits. Only the latter gives up.
    ended.sort(key=lambda start: (bool(start.queue) != abandoned, start.attempt != attempt))
    is_alone = not twins.shared
    if ended:
        is_alone &= step.name in (ended[0].name, step.id) or not ended[0].name
        twins.failed += twins.shared and event.TYPE != COMPLETED
        if case is not None:
            case.permit, ended[0].permit = ended[0].permit, None
        _close(ctx, uow, twins, ended[0])
    if not (twins.open or twins.lines):
        steps_of(ctx, uow, step.id).starts.pop(step.id, None)
    return is_alone


def _is_bypassed(
    ctx: HandlerContext, event: StepEvent | StepAbandoned, waiting: Start, twins: list[Start]
) -> bool:
    """Nobody is to approve, under a guard, what may have been done already.

    Under an id that steps may share, it may have been a twin. Then the question stays open.
    """
    if isinstance(event, StepFailed) and event.error.turned_away:
        return False
    if len(twins) > 1 or (event.attempt or waiting.attempt) < waiting.attempt:
        return False
    ending: Ending = "completed" if event.TYPE == COMPLETED else "failed"
    is_noted = questions.note_ending(ctx, waiting.queue, ending)
    return is_noted and event.step.id.startswith(f"{waiting.name}:")  # as the client's ids do


def _close(ctx: HandlerContext, uow: Uow, twins: Starts, start: Start) -> None:
    starts.remove(ctx, uow, twins, start)
    if start.queue:
        questions.withdraw(ctx, start.key, start.queue)
    if start.slots or start.permit:
        limits.free(ctx, start)


def abandon(ctx: HandlerContext, event: StepAbandoned) -> None:
    uow, step_id = ctx.edit(UOWS, event.uow_id), event.step.id
    if uow is None:
        return
    twins = _starts(make_room(ctx, uow, step_id), uow, step_id)
    if twins is not None and _end(ctx, uow, event, twins):
        steps_of(ctx, uow, step_id).cache_keys.pop(step_id, None)


def follow_release(ctx: HandlerContext, released: StepReleased) -> None:
    """A step that has stopped waiting is followed further only if it holds something."""
    waiter, verdict = released.waiter, released.command["verdict"]
    uow = uow_of(ctx, waiter)
    start = starts.find(ctx, uow, waiter.step_id, waiter.key)
    if start is None:
        return
    if verdict in ("ask", "wait"):
        if waiter.needs_approval and (start.slots or start.permit):  # a new guard has sent it back
            held, start.slots, start.permit = replace(start), {}, None
            starts.changed(ctx, uow, waiter.step_id, start)
            limits.free(ctx, held)
        return
    # Past a guard too, or its retry would be taken for that of a twin which still waits.
    is_followed = start.needs_its_ending or start.permit or waiter.digest
    if not (verdict in ("proceed", "approve") and is_followed):
        starts.forget(ctx, uow, waiter.step_id, start)
        if start.slots or start.permit:  # it is not going to run after all
            limits.free(ctx, start)


def close_all(ctx: HandlerContext, ended: UowEnded | UowForgotten | StepsCleared) -> None:
    for steps in ended.steps:
        if len(steps.starts) > 1:
            held = (start.slots for twins in steps.starts.values() for start in twins.open)
            places = [(key, rule_id) for keys in held for rule_id, key in keys.items()]
            limits.load_for_freeing(ctx, ctx.get_many(slots.SLOTS, places))
        for step_id in list(steps.slots):
            slots.upgrade(steps, ended.uow_id, step_id)
        while steps.starts:
            for start in steps.starts.pop(next(iter(steps.starts))).open:
                limits.free(ctx, start)
        for start in steps.twins.values() if isinstance(steps, Shard) else ():
            starts.drop_twin(ctx, start)
            limits.free(ctx, start)
