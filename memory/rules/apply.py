"""Applying rules: every step event gets one command at once, unless it is only observed."""

import msgspec
from msgspec.structs import replace

from habitus.memory import uows
from habitus.memory.guidance import thresholds
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules import (
    asking,
    attempts,
    client_verdicts,
    impact,
    learn,
    limits,
    observing,
    permits,
    protection,
    teaching,
)
from habitus.memory.rules.approvals import covers
from habitus.memory.rules.approvals import starts as approvals
from habitus.memory.rules.case import COMPLETED, FAILED, STARTED, Case, Decision
from habitus.memory.rules.commands import SELF_SERVED, annotate, first_command, outright
from habitus.memory.rules.index import RuleIndex, own_rules
from habitus.memory.rules.match import Match, acting, decide, decide_step, matching
from habitus.memory.rules.signals import (
    CompletionAnswered,
    FailureAnswered,
    StartAnswered,
    StepAnswered,
)
from habitus.memory.rules.triggers import as_number, empty_fields, look_up
from habitus.memory.rules.waiters import Waiter, command, next_key
from habitus.memory.uows import PathStep, Uow, UowEnded
from habitus.schemas.envelope import Json
from habitus.schemas.steps import (
    Step,
    StepEvent,
    UowCompleted,
)

_decode_decision = msgspec.json.Decoder(Decision).decode
_ANSWERED: dict[str, type[StepAnswered]] = {
    STARTED: StartAnswered,
    COMPLETED: CompletionAnswered,
    FAILED: FailureAnswered,
}


def answer_step(ctx: HandlerContext, event: StepEvent) -> None:
    if event.observed:
        observing.observe_step(ctx, event)
        return
    uow, step, rules = uows.touch(ctx, event.uow_id), event.step, own_rules(ctx)
    failures = attempts.failures(ctx, uow, step.id) if uow.failures or uow.shards else 0
    case = Case.of(event, event.attempt or failures + 1, ctx, ctx.policy.unknown_effect)
    kind, uow.agent_id = case.kind, case.agent_id or uow.agent_id
    place = None
    if kind == STARTED and case.attempt == 1:
        taken = PathStep(case.role_id or "", event.actor_id or ctx.owner, case.name)
        place = uows.add_to_path(ctx, uow, taken)
    elif failures or kind == FAILED:
        uows.note_failure(ctx, uow, case.name, failed=kind == FAILED)
    is_alone = attempts.follow(ctx, uow, event, case)

    matches = matching(ctx, case, rules)
    if case.needs_approval and place is not None and (bound := _bound(step, case)):
        may_be_shown = step.show or case.guards  # and then it must not outlast its question
        taken.bound = (bound[0], thresholds.blurred(bound[1])) if may_be_shown else bound
    if kind == FAILED and case.protection:
        protection.recall(ctx, uow, case)
    if kind == FAILED and case.is_write:
        covers.recall(ctx, uow, case)
    if (said := event.client_verdict) is None:
        served = None if ctx.cause.served is None else _served(ctx.cause.served, step)
        if kind == FAILED and not served and learn.count_failure(ctx, step, case, matches):
            matches = matching(ctx, case, rules)
        decision = served or decide_step(rules, matches, case, step)
    else:
        standing, matches, decision = client_verdicts.check(ctx, said, step, case, matches)
        is_paused = kind == STARTED and case.health and case.health.state == "paused"
        served = None if standing == "refuted" or is_paused else decision
        if kind == FAILED and standing == "current":
            learn.count_failure(ctx, step, case, matches)

    if case.is_write and not (served and case.guards):
        approvals.follow(ctx, uow, event, case, acting(matches), decision)
    verdict, reason = outright(decision, case)
    may_wait = (
        case.expects or case.needs_approval or decision.limits or decision.rates or case.health
    )
    waiter = (
        _waiter(ctx, event, case, matches, decision, place) if may_wait and not served else None
    )
    if kind == STARTED and (waiter or verdict == "proceed"):
        attempts.begin(ctx, uow, case, rules, decision, waiter)
    if kind == STARTED and case.protection and verdict in ("proceed", "approve"):
        protection.note_start(ctx, uow, case, is_running=waiter is None)
    if waiter is None:
        output = ctx.emit_json(first_command(event, decision, verdict, reason))
    else:
        output = annotate(go_on(ctx, waiter, reason), decision)
        output["params"] = decision.params | output["params"]
    if said is not None and standing != "current":
        output["client_verdict"] = client_verdicts.show(said, standing)

    if verdict == "approve" and place is not None:
        uows.note_approval(ctx, uow, place, "approve")
    if decision.acted or decision.notices or decision.uses:
        record(ctx, uow, case, rules, decision)
    if kind != STARTED:
        attempts.count_ending(ctx, uow, case, decision)
        if case.protection or case.permit or uow.protected or uow.shards:
            protection.note_ending(ctx, uow, case, decision)
        if kind == COMPLETED and rules.auto_disabled_retries:
            learn.reenable_retries(ctx, step)
    answered = _ANSWERED[kind]
    ctx.announce(answered(event, case, rules, matches, decision, output, uow, failures, is_alone))


def go_on(ctx: HandlerContext, waiter: Waiter, reason: str) -> Json:
    """Empty fields first, then approval, then limits, rates and the dependency."""
    if waiter.empty or waiter.needs_approval:
        return asking.ask(ctx, waiter)
    if waiter.kind != STARTED:
        return command(ctx, waiter, "proceed", reason, rule_id=waiter.rule_id)
    return limits.admit(ctx, waiter, reason)


def record(ctx: HandlerContext, uow: Uow, case: Case, rules: RuleIndex, decision: Decision) -> None:
    """Send the decision's notifications, and count the rules that acted."""
    for notice in decision.notices:
        ctx.notify(
            notice.kind,
            notice.message,
            rule_id=notice.rule_id,
            severity=notice.severity,
            uow_id=uow.id,
        )
    for use in decision.uses:
        teaching.note_use(ctx, uow, use)
    if decision.acted:
        impact.count(ctx, uow, case, rules, decision)


def _served(served: bytes, step: Step) -> Decision | None:
    """The engine already has this answer, so it stands even if a rule has changed meanwhile."""
    if step.is_approval:
        return None
    try:
        decision = _decode_decision(served)
    except msgspec.DecodeError:
        return None
    return decision if decision.verdict in SELF_SERVED else None


def _waiter(
    ctx: HandlerContext,
    event: StepEvent,
    case: Case,
    matches: list[Match],
    decision: Decision,
    place: int | None,
) -> Waiter | None:
    """None if the step has nothing to get past."""
    is_approved = decision.verdict == "approve"
    if (decision.verdict is not None and not is_approved) or case.kind == FAILED:
        return None
    empty = [] if is_approved else [f for f in empty_fields(case) if f not in decision.waived]
    needs_approval = case.needs_approval and not is_approved
    is_governed = case.kind == STARTED and (decision.limits or decision.rates or case.is_held)
    if not (empty or needs_approval or is_governed):
        return None
    bound = _bound(event.step, case) if case.needs_approval else None
    waiter = replace(
        Waiter.of(event, case, next_key(ctx)),
        place_in_path=place,
        empty=empty,
        needs_approval=needs_approval,
        limits=list(decision.limits),
        rates=list(decision.rates),
        guards_tried=approvals.guards_tried(ctx, case) if "ask" in case.shared_actions else [],
        is_approved=is_approved,
        is_late=event.client_verdict is not None or permits.is_late(ctx),
        params=decision.params if is_approved else None,
        bound_by=event.step.bound_by if case.needs_approval else None,
        bound_value=bound[1] if bound else None,
        rule_id=decision.rule_id,
        rule_scope=decision.rule_scope,
        delay_ms=decision.delay_ms,
    )
    if needs_approval:
        approvals.set_terms(ctx, waiter, event, case, acting(matches))
    return waiter


def _bound(step: Step, case: Case) -> tuple[str, float] | None:
    """The field that the step is `bound_by`, and its value, if that is a number."""
    if step.bound_by and (number := as_number(look_up(case.data, step.bound_by))) is not None:
        return (step.bound_by, float(number)) if -1e300 < number < 1e300 else None
    return None


def notify_of_completion(ctx: HandlerContext, ended: UowEnded) -> None:
    if ended.event is not None and ended.status == "COMPLETED" and not ended.event.observed:
        case = Case(UowCompleted.TYPE, "", "", ctx.time, context=ended.event.context)
        case.agent_id = ended.event.agent_id or ended.uow.agent_id
        if matches := matching(ctx, case):
            case.name = f"Run {ended.uow.id}"  # only now: the index caches its lookups by name
            record(ctx, ended.uow, case, own_rules(ctx), decide(matches, case))
