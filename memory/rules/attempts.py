"""Which attempts of a UOW are open, and which of them a step event is about.

Only those that hold something are followed: a place in a queue, a slot, or a cache's key.
"""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules import impact, learn, limits, questions, slots
from habitus.memory.rules.case import COMPLETED, FAILED, STARTED, Case, Decision
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.waiters import StepReleased, Waiter, uow_of
from habitus.memory.uows import UOWS, Start, Starts, Uow, UowEnded, UowForgotten
from habitus.schemas.steps import Step, StepAbandoned, StepEvent

# Of one id, beyond those with a waiter: an engine may never report completions.
_MOST_FOLLOWED = 64


def follow(ctx: HandlerContext, uow: Uow, event: StepEvent, case: Case) -> bool:
    """Close the attempt that the event ends or replaces, and recall if its step is a write.

    False if another step, or another attempt, may be mistaken for this one.
    """
    step = event.step
    if case.kind == STARTED and case.attempt == 1 and uow.approval_steps.get(step.id) == 0:
        del uow.approval_steps[step.id]  # only now is it a new step
    if step.is_approval or step.id in uow.approval_steps:
        case.is_write = True
        uow.approval_steps[step.id] = _unfinished(uow.approval_steps.get(step.id, 0), step, case)
    elif step.effect == "write" or step.id in uow.write_steps:
        case.is_write |= step.effect is None  # it was said at the start, and not again
        if unfinished := _unfinished(uow.write_steps.pop(step.id, 0), step, case):
            uow.write_steps[step.id] = unfinished
    if (starts := _starts(uow, step.id)) is None:
        return True
    if case.kind == STARTED:
        return _replace(ctx, uow, event, starts, case.attempt)
    return _end(ctx, uow, event, starts)


def begin(
    ctx: HandlerContext, uow: Uow, case: Case, decision: Decision, waiter: Waiter | None
) -> None:
    """No rule gave a verdict, so the step is going to run, or to wait."""
    guarded = bool(decision.limits) or _is_under_a_cache(ctx, case)
    if waiter is None and not guarded and case.step_id not in uow.starts:
        return
    starts = uow.starts.setdefault(case.step_id, Starts())
    if starts.open and (guarded or any(start.guarded for start in starts.open)):
        _notify_of_ambiguity(ctx, uow, case)
    if waiter is not None or len(starts.open) < _MOST_FOLLOWED:
        key = waiter.key if waiter else ""
        starts.open.append(Start(key=key, name=case.name, attempt=case.attempt, guarded=guarded))


def failures(ctx: HandlerContext, uow: Uow, step_id: str) -> int:
    """How often the step has failed since it last completed."""
    return uow.failures.get(step_id, 0)


def count_ending(ctx: HandlerContext, uow: Uow, step: Step, case: Case, decision: Decision) -> None:
    if case.kind == FAILED:
        uow.failures[case.step_id] = uow.failures.get(case.step_id, 0) + 1
        impact.settle_retries(ctx, uow, case.step_id, decision.exhausted)
    elif case.kind == COMPLETED:
        uow.failures.pop(case.step_id, None)
        impact.settle_retries(ctx, uow, case.step_id)
        learn.reenable_retries(ctx, step)


def _unfinished(before: int, step: Step, case: Case) -> int:
    """One payment's completion must not clear the way for its twin's repeat."""
    if case.kind == COMPLETED:
        return max(before - 1, 0)
    is_another = case.kind == STARTED and (step.is_approval or case.attempt == 1)
    return max(before + (is_another and not step.names_one_call), 1)


def _is_under_a_cache(ctx: HandlerContext, case: Case) -> bool:
    """Even if the rule's trigger does not hold, since it may hold for this step's twin."""
    rules = own_rules(ctx)
    return "cache" in rules.actions and any(
        rule.stored.action == "cache" and rule.in_force(case.agent_id, case.time)
        for rule in rules.for_step(case.name, case.step_id, STARTED)
    )


def _notify_of_ambiguity(ctx: HandlerContext, uow: Uow, case: Case) -> None:
    if case.step_id not in uow.ambiguous_steps:
        uow.ambiguous_steps.append(case.step_id)
        message = (
            f"Two steps with the id {case.step_id} ran at once in {uow.id}, so their endings "
            "cannot be told apart, and neither is cached. Give each an id of its own."
        )
        ctx.notify("ambiguous_step", message, uow_id=uow.id, step_id=case.step_id)


def _starts(uow: Uow, step_id: str) -> Starts | None:
    if step_id in uow.slots:
        slots.upgrade(uow, step_id)
    return uow.starts.get(step_id)


def _replace(ctx: HandlerContext, uow: Uow, event: StepEvent, starts: Starts, attempt: int) -> bool:
    # A counted attempt is higher just because some step of this id has failed.
    stated, is_the_same = event.attempt or 1, event.step.names_one_call
    earlier = next((s for s in starts.open if s.attempt < stated or is_the_same), None)
    if starts.failed and attempt > 1:
        starts.failed -= 1  # it is the one that failed, and its twin still runs
    elif earlier is not None:
        starts.replaced = max(starts.replaced, earlier.attempt)
        _close(ctx, uow, starts, earlier)
    starts.shared = bool(starts.open)
    return not starts.shared


def _end(ctx: HandlerContext, uow: Uow, event: StepEvent | StepAbandoned, starts: Starts) -> bool:
    step, attempt = event.step, event.attempt
    if attempt and attempt <= starts.replaced and all(s.attempt > attempt for s in starts.open):
        return False  # a dead attempt's late word
    abandoned = type(event) is StepAbandoned
    # An engine that goes on without an answer still owes the question one.
    ended = [
        s for s in starts.open if abandoned or not questions.is_question(uow.waiting.get(s.key, ""))
    ]
    # Of several, it is one that runs rather than one that waits. Only the latter gives up.
    ended.sort(
        key=lambda start: ((start.key in uow.waiting) != abandoned, start.attempt != attempt)
    )
    is_alone = not starts.shared
    if ended:
        is_alone &= step.name in (ended[0].name, step.id) or not ended[0].name
        starts.failed += starts.shared and event.TYPE != COMPLETED
        _close(ctx, uow, starts, ended[0])
    if not starts.open:
        uow.starts.pop(step.id, None)
    return is_alone


def _close(ctx: HandlerContext, uow: Uow, starts: Starts, start: Start) -> None:
    starts.open.remove(start)
    if start.key in uow.waiting:
        questions.withdraw(ctx, uow, start.key)
    limits.free(ctx, start)


def abandon(ctx: HandlerContext, event: StepAbandoned) -> None:
    uow = ctx.edit(UOWS, event.uow_id)
    if uow is None:
        return
    starts = _starts(uow, event.step.id)
    if starts is not None and _end(ctx, uow, event, starts):
        uow.cache_keys.pop(event.step.id, None)


def follow_release(ctx: HandlerContext, released: StepReleased) -> None:
    """A step that has stopped waiting is followed further only if it runs under a guard."""
    waiter, verdict = released.waiter, released.command["verdict"]
    uow = uow_of(ctx, waiter)
    start = uow.start(waiter.step_id, waiter.key)
    if start and verdict not in ("ask", "wait") and not (verdict == "proceed" and start.guarded):
        uow.forget(waiter.step_id, start)


def close_all(ctx: HandlerContext, ended: UowEnded | UowForgotten) -> None:
    uow = ended.uow
    for step_id in list(uow.slots):
        slots.upgrade(uow, step_id)
    while uow.starts:
        for start in uow.starts.pop(next(iter(uow.starts))).open:
            limits.free(ctx, start)
