"""A run from its start, through the host's reports on its calls, to its end.

Its variables live in its one row, and go with it.
"""

from typing import Any

from habitus.memory import uows
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import compound, encode
from habitus.memory.procedures import usage, wording
from habitus.memory.procedures.interpreter import RunFailed, advance, enter, finish_step
from habitus.memory.procedures.language import words_of
from habitus.memory.procedures.records import RUNS, Frame, Pause, Run, Value
from habitus.memory.rules.case import COMPLETED, FAILED
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.rules.triggers import ABSENT, look_up
from habitus.memory.rules.waiters import StepReleased
from habitus.memory.uows import UOWS, Uow, UowEnded, UowForgotten
from habitus.schemas.envelope import Json
from habitus.schemas.procedures import Ending, RunStatus, RunStep


def report(
    ctx: HandlerContext, uow_id: str, name: str | None, status: RunStatus, **fields: Any
) -> None:
    ctx.emit(RunStep, user_id=ctx.owner, uow_id=uow_id, procedure=name, status=status, **fields)


def start(ctx: HandlerContext, uow_id: str, frame: Frame, *, auto: bool) -> None:
    run = ctx.put(RUNS, Run(uow_id=uow_id, name=frame.plan.name, auto=auto), uow_id)
    uows.touch(ctx, uow_id).runs_procedure = True
    enter(ctx, run, frame)
    proceed(ctx, run, prompt=wording.prompt(frame.plan))


def proceed(ctx: HandlerContext, run: Run, **fields: Any) -> None:
    """Tells the host one thing: what the run waits for now, or how it ended."""
    try:
        run.pause = advance(ctx, run)
    except RunFailed as failure:
        end(ctx, run, "failed", str(failure), **fields)
        return
    if run.pause is None:
        end(ctx, run, "done", f"{run.name} is done.", **fields)
    elif len(encode(run)) > (limit := ctx.policy.max_run_bytes):
        end(ctx, run, "failed", f"The run's variables pass the limit of {limit} bytes.", **fields)
    else:
        keep_alive(ctx, run)
        report(ctx, run.uow_id, run.name, run.pause.status, **run.pause.fields, **fields)


def keep_alive(ctx: HandlerContext, run: Run) -> None:
    """A run that a rule's question holds outlives the question, whose verdict should end it."""
    days = ctx.policy.run_expiry_days
    if run.pause is not None and run.pause.held_by is not None:
        run.due = ctx.after_days(max(days, ctx.policy.question_days)) + 1
    else:
        run.due = ctx.after_days(days)


def end(ctx: HandlerContext, run: Run, ending: Ending, message: str, **fields: Any) -> None:
    counted = [usage.count_end(ctx, frame, ending) for frame in run.frames]
    ctx.delete(RUNS, run.uow_id)
    if uow := ctx.edit(UOWS, run.uow_id):
        uow.runs_procedure = False
    metrics = usage.metrics(counted[0])
    report(ctx, run.uow_id, run.name, ending, message=message, metrics=metrics, **fields)


def expire(ctx: HandlerContext, run: Run) -> None:
    end(ctx, run, "cancelled", f"Nobody answered in {ctx.policy.run_expiry_days:g} days.")


def end_with_uow(ctx: HandlerContext, ended: UowEnded) -> None:
    _end_with(ctx, ended.uow, "failed" if ended.status == "FAILED" else "cancelled")


def forget_with_uow(ctx: HandlerContext, forgotten: UowForgotten) -> None:
    _end_with(ctx, forgotten.uow, "cancelled")


def _end_with(ctx: HandlerContext, uow: Uow, ending: Ending) -> None:
    if uow.runs_procedure and (run := ctx.get(RUNS, uow.id)):
        end(ctx, run, ending, "Its unit of work ended first.")


def follow_answer(ctx: HandlerContext, answered: StepAnswered) -> None:
    if not answered.uow.runs_procedure:
        return
    run = ctx.edit(RUNS, answered.uow.id)
    pause, case = run and run.pause, answered.case
    if not run or not pause or pause.has_result or pause.fields.get("step_id") != case.step_id:
        return
    if case.kind == FAILED and answered.command["verdict"] != "retry":
        code = f" with {case.error.code[:80]}" if case.error and case.error.code else ""
        end(ctx, run, "failed", f"{pause.fields['action']} failed{code}.")
        return
    if case.kind == COMPLETED:
        pause.has_result = True
        finish_step(run, _result(run, answered))
    _obey(ctx, run, pause, answered.command)


def follow_release(ctx: HandlerContext, released: StepReleased) -> None:
    uow = ctx.get(UOWS, released.waiter.uow_id)
    run = ctx.edit(RUNS, uow.id) if uow and uow.runs_procedure else None
    if run and run.pause and run.pause.held_by == released.waiter.event_id:
        _obey(ctx, run, run.pause, released.command)


def _obey(ctx: HandlerContext, run: Run, pause: Pause, command: Json) -> None:
    verdict, action = command["verdict"], pause.fields["action"]
    pause.held_by = command["event_id"] if verdict in ("ask", "wait") else None
    if verdict in ("stop", "reject"):
        end(ctx, run, "failed", f"Stopped at {action}. {command['reason']}")
    elif verdict == "skip_remaining":
        end(ctx, run, "done", f"Ended early at {action}. {command['reason']}")
    elif pause.has_result and pause.held_by is None:
        proceed(ctx, run)
    else:
        keep_alive(ctx, run)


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
