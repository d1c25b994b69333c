"""Building `rule-command` outputs, in the stream or, where the rules alone decide, outside it."""

from habitus.memory.kernel.tables import encode
from habitus.memory.rules import learn, safety
from habitus.memory.rules.case import FAILED, STARTED, Case, Decision
from habitus.memory.rules.index import Indexes, own_rules
from habitus.memory.rules.match import Match, acting, decide_step, matching
from habitus.memory.rules.triggers import empty_fields
from habitus.schemas.envelope import Event, Json
from habitus.schemas.ids import command_id
from habitus.schemas.outputs import RuleCommand, Verdict
from habitus.schemas.steps import Step, StepEffect, StepEvent
from habitus.schemas.times import format_time

_TYPE = RuleCommand.TYPE
NO_RULE_IN_THE_WAY = "No rule stands in the way."
# What rules may decide outside the stream. None of these approves.
SELF_SERVED = (None, "retry", "skip", "skip_remaining", "stop", "fallback")


def outright(decision: Decision, case: Case) -> tuple[Verdict, str]:
    """The verdict and its reason, for a step that has nothing to wait for."""
    if decision.verdict is not None:
        return decision.verdict, decision.reason
    if case.kind == FAILED:
        return "fail", decision.reason or "No rule recovers from this failure."
    return "proceed", decision.reason or NO_RULE_IN_THE_WAY


def first_command(event: StepEvent, decision: Decision, verdict: Verdict, reason: str) -> Json:
    """It is built from the event alone, so the HTTP server and the stream give the same one."""
    tenant, user_id, event_id = event.tenant, event.user_id, event.id
    command: Json = {
        "id": command_id(tenant, user_id, event_id),
        "type": _TYPE,
        "time": format_time(event.time),
        "tenant": tenant,
        "caused_by": event_id,
        "event_id": event_id,
        "user_id": user_id,
        "uow_id": event.uow_id,
        "step_id": event.step.id,
        "verdict": verdict,
        "rule_id": decision.rule_id,
        "delay_ms": decision.delay_ms,
        "params": decision.params,
        "reason": reason,
    }
    return annotate(command, decision)


def annotate(command: Json, decision: Decision) -> Json:
    """Add what only a step's first command carries."""
    if decision.shadow:
        command["shadow"] = list(decision.shadow)
    if decision.rules_version:
        command["rules_version"] = decision.rules_version
    if decision.shared_version:
        command["shared_version"] = decision.shared_version
        if decision.rule_scope and command["rule_id"] == decision.rule_id:
            command["rule_scope"] = decision.rule_scope
    return command


def first_among(outputs: list[Json], event: Event) -> Json | None:
    """The event's own first command, if it is a step event and no repeat."""
    wanted = command_id(event.tenant, event.user_id, event.id)
    return next((output for output in outputs if output["id"] == wanted), None)


def decide_stateless(
    indexes: Indexes, event: StepEvent, unknown_effect: StepEffect = "idempotent"
) -> tuple[Json, bytes] | None:
    """The command, and the decision for the stream to adopt. None if the stream must answer."""
    case = Case.of(event, event.attempt or 1, None, unknown_effect)
    matches = matching(indexes, case)
    if needs_the_stream(event, case, matches) or hangs_on_its_start(case, matches):
        return None
    decision = decide_step(own_rules(indexes), matches, case, event.step)
    if has_a_question(decision, case):
        return None
    return first_command(event, decision, *outright(decision, case)), encode(decision)


def needs_the_stream(event: StepEvent, case: Case, matches: list[Match]) -> bool:
    """Whether a person, a count or a rule's state has a part in the answer."""
    if case.needs_approval or (case.kind == FAILED and event.attempt is None):
        return True
    if case.kind == STARTED and case.is_held:
        return True
    if case.kind == FAILED and _may_fall_back_unapproved(case, matches):
        return True
    return any(m.rule.type.needs_state(case) for m in matches) or learn.may_teach(case, matches)


def _may_fall_back_unapproved(case: Case, matches: list[Match]) -> bool:
    has_guards = "ask" in case.shared_actions or "ask" in case.own_actions
    return has_guards and any(m.rule.verdict == "fallback" for m in matches)


def must_wait_for_habitus(matches: list[Match]) -> bool:
    """Whether a start is under an enforced guard, limit or rate, which nobody else can keep."""
    return any(r.stored.enforced and (r.type.GOVERNS or r.is_guard) for r in acting(matches))


def hangs_on_its_start(case: Case, matches: list[Match]) -> bool:
    """Only who saw the step's start knows if it needed approval, and so must not be repeated."""
    may_have_happened = case.error is not None and not case.error.turned_away
    return may_have_happened and any(match.rule.verdict in safety.REPEATING for match in matches)


def has_a_question(decision: Decision, case: Case) -> bool:
    if decision.verdict is not None or case.kind == FAILED:
        return False
    return case.needs_approval or any(field not in decision.waived for field in empty_fields(case))


def decide_without_state(
    indexes: Indexes, matches: list[Match], case: Case, step: Step
) -> Decision:
    """The rules that keep state are passed over. Protection retries as for a scattered error."""
    stateless = [m for m in matches if m.rule.protects or not m.rule.type.KEEPS_STATE]
    return decide_step(own_rules(indexes), stateless, case, step)
