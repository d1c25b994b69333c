"""Step events that are `observed`: the work is over, so they teach, and that is all.

No rule acts on one, or is scored by it. It asks nobody, takes no slot, fills no cache, and
says nothing of how its dependency is now.
"""

from habitus.memory import uows
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules import attempts, learn
from habitus.memory.rules.case import COMPLETED, FAILED, STARTED, Case, Decision
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.match import matching
from habitus.memory.rules.signals import (
    CompletionObserved,
    FailureObserved,
    StartObserved,
    StepAnswered,
)
from habitus.memory.uows import PathStep
from habitus.schemas.steps import StepEvent

_OBSERVED: dict[str, type[StepAnswered]] = {
    STARTED: StartObserved,
    COMPLETED: CompletionObserved,
    FAILED: FailureObserved,
}


def observe_step(ctx: HandlerContext, event: StepEvent) -> None:
    uow, rules, nothing = uows.touch(ctx, event.uow_id), own_rules(ctx), Decision()
    if uows.is_live(uow):
        return
    uow.is_observed = True
    attempt = event.attempt or attempts.failures(ctx, uow, event.step.id) + 1
    case = Case.of(event, attempt, None, ctx.policy.unknown_effect)
    kind, uow.agent_id = case.kind, case.agent_id or uow.agent_id
    if kind == STARTED and attempt == 1:
        uows.add_to_path(ctx, uow, PathStep(case.role_id or "", event.actor, case.name))
    elif kind == FAILED or attempt > 1:
        uows.note_failure(ctx, uow, case.name, failed=kind == FAILED)
    attempts.recall_effect(ctx, uow, event.step, case)
    matches = matching(ctx, case, rules) if kind == FAILED else []
    if kind == FAILED:
        learn.count_failure(ctx, event.step, case, matches)
    if kind != STARTED:
        attempts.count_ending(ctx, uow, case, nothing)
    observed = _OBSERVED[kind]
    ctx.announce(observed(event, case, rules, matches, nothing, {}, uow, attempt - 1, True))
