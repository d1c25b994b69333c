"""Deciding outside the stream, for the steps whose answer depends on the rules alone."""

from habitus.memory.kernel.tables import encode
from habitus.memory.rules import learn, safety
from habitus.memory.rules.case import FAILED, Case
from habitus.memory.rules.commands import first_command, outright
from habitus.memory.rules.index import Indexes
from habitus.memory.rules.match import decide_step, matching
from habitus.memory.rules.triggers import empty_fields
from habitus.schemas.envelope import Json
from habitus.schemas.steps import StepEffect, StepEvent


def decide_stateless(
    indexes: Indexes, event: StepEvent, unknown_effect: StepEffect = "idempotent"
) -> tuple[Json, bytes] | None:
    """The command, and the decision for the stream to adopt. None if the stream must answer."""
    case = Case.of(event, event.attempt or 1, None, unknown_effect)
    if case.needs_approval or (case.kind == FAILED and event.attempt is None):
        return None
    matches = matching(indexes, case)
    if any(match.rule.type.KEEPS_STATE for match in matches) or learn.may_teach(case, matches):
        return None
    may_have_happened = case.error is not None and not case.error.turned_away
    if may_have_happened and any(match.rule.verdict in safety.REPEATING for match in matches):
        return None  # only the stream saw the step's start, and knows if it needed approval
    decision = decide_step(indexes, matches, case, event.step)
    may_ask = decision.verdict is None and case.kind != FAILED
    if may_ask and not set(empty_fields(case)) <= set(decision.waived):
        return None
    return first_command(event, decision, *outright(decision, case)), encode(decision)
