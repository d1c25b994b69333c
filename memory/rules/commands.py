"""Building `rule-command` outputs."""

from habitus.memory.rules.case import FAILED, Case, Decision
from habitus.schemas.envelope import Event, Json
from habitus.schemas.ids import command_id
from habitus.schemas.outputs import RuleCommand, Verdict
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import format_time

_TYPE = RuleCommand.TYPE


def outright(decision: Decision, case: Case) -> tuple[Verdict, str]:
    """The verdict and its reason, for a step that has nothing to wait for."""
    if decision.verdict is not None:
        return decision.verdict, decision.reason
    if case.kind == FAILED:
        return "fail", decision.reason or "No rule recovers from this failure."
    return "proceed", decision.reason or "No rule stands in the way."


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
    annotate(command, decision)
    return command


def annotate(command: Json, decision: Decision) -> None:
    """Add what only a step's first command carries."""
    if decision.shadow:
        command["shadow"] = decision.shadow
    if decision.rules_version:
        command["rules_version"] = decision.rules_version


def first_among(outputs: list[Json], event: Event) -> Json | None:
    """The event's own first command, if it is a step event and no repeat."""
    wanted = command_id(event.tenant, event.user_id, event.id)
    return next((output for output in outputs if output["id"] == wanted), None)
