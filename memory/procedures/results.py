"""The host's report on a call, once the behaviour rules have had their say."""

from typing import Any

from habitus.memory.kernel.tables import compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.procedures import runs
from habitus.memory.procedures.interpreter import finish_step
from habitus.memory.procedures.language import words_of
from habitus.memory.procedures.records import RUNS, Pause, Run, Value
from habitus.memory.rules.case import COMPLETED, FAILED
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.rules.triggers.data import ABSENT, look_up
from habitus.memory.rules.waiters import StepReleased
from habitus.memory.uows import UOWS
from habitus.schemas.envelope import Json


def _follow_answer(turn: Turn, answered: StepAnswered) -> None:
    run = turn.edit(RUNS, answered.uow.id) if answered.uow.runs_procedure else None
    pause, case = run and run.pause, answered.case
    if not run or not pause or pause.has_result or pause.fields.get("step_id") != case.step_id:
        return
    if case.kind == FAILED and answered.command["verdict"] != "retry":
        code = f" with {case.error.code[:80]}" if case.error and case.error.code else ""
        runs.end(turn, run, "failed", f"{pause.fields['action']} failed{code}.")
        return
    if case.kind == COMPLETED:
        pause.has_result = True
        finish_step(run, _result(run, answered))
    _obey(turn, run, pause, answered.command)


def _follow_release(turn: Turn, released: StepReleased) -> None:
    uow = turn.get(UOWS, released.waiter.uow_id)
    run = turn.edit(RUNS, uow.id) if uow and uow.runs_procedure else None
    if run and run.pause and run.pause.held_by == released.waiter.event_id:
        _obey(turn, run, run.pause, released.command)


def _obey(turn: Turn, run: Run, pause: Pause, command: Json) -> None:
    verdict, action = command["verdict"], pause.fields["action"]
    pause.held_by = command["event_id"] if verdict in ("ask", "wait") else None
    if verdict in ("stop", "reject"):
        runs.end(turn, run, "failed", f"Stopped at {action}. {command['reason']}")
    elif verdict == "skip_remaining":
        runs.end(turn, run, "done", f"Ended early at {action}. {command['reason']}")
    elif pause.has_result and pause.held_by is None:
        runs.go_on(turn, run)
    else:
        runs.keep_alive(turn, run)


def _result(run: Run, answered: StepAnswered) -> Value | None:
    field = run.frame.step.capture
    content = ABSENT if field is None else _field(answered, field)
    if content is ABSENT:
        return None
    nouns = words_of(f"{run.frame.step.action} {field}")
    return Value(content=content, origins=[compound(run.frame.step_id)], nouns=nouns)


def _field(answered: StepAnswered, field: str) -> Any:
    """A `data_fallback` rule's default stands in for the field that the rule is about."""
    decision = answered.decision
    if decision.verdict == "fallback" and "default" in decision.params:
        rules = (m.rule for m in answered.matches if m.rule.stored.id == decision.rule_id)
        if any(rule.trigger.field == field for rule in rules):
            return decision.params["default"]
    return look_up(answered.case.data, field)


WIRING = [on(StepAnswered, _follow_answer), on(StepReleased, _follow_release)]
