"""A run from its start to its end. Its variables live in its one row, and go with it."""

from typing import Any

from habitus.memory import uows
from habitus.memory.kernel.tables import encode
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.memory.procedures import usage, wording
from habitus.memory.procedures.interpreter import RunFailed, advance, enter
from habitus.memory.procedures.records import RUNS, Frame, Run
from habitus.memory.uows import UOWS, Uow, UowEnded, UowForgotten
from habitus.schemas.procedures import Ending, RunStatus, RunStep


def tell(turn: Turn, uow_id: str, name: str | None, status: RunStatus, **fields: Any) -> None:
    turn.emit(RunStep, user_id=turn.owner, uow_id=uow_id, procedure=name, status=status, **fields)


def start(turn: Turn, uow_id: str, frame: Frame, *, auto: bool) -> None:
    run = turn.put(RUNS, Run(uow_id=uow_id, name=frame.plan.name, auto=auto), uow_id)
    uows.touch(turn, uow_id).runs_procedure = True
    enter(turn, run, frame)
    go_on(turn, run, prompt=wording.prompt(frame.plan))


def go_on(turn: Turn, run: Run, **fields: Any) -> None:
    """Tells the host one thing: what the run waits for now, or how it ended."""
    try:
        run.pause = advance(turn, run)
    except RunFailed as failure:
        end(turn, run, "failed", str(failure), **fields)
        return
    if run.pause is None:
        end(turn, run, "done", f"{run.name} is done.", **fields)
    elif len(encode(run)) > (limit := turn.policy.max_run_bytes):
        end(turn, run, "failed", f"The run's variables pass the limit of {limit} bytes.", **fields)
    else:
        keep_alive(turn, run)
        tell(turn, run.uow_id, run.name, run.pause.status, **run.pause.fields, **fields)


def keep_alive(turn: Turn, run: Run) -> None:
    """A run that a rule's question holds outlives the question, whose verdict should end it."""
    days = turn.policy.run_expiry_days
    if run.pause is not None and run.pause.held_by is not None:
        run.due = turn.after_days(max(days, turn.policy.question_days)) + 1
    else:
        run.due = turn.after_days(days)


def end(turn: Turn, run: Run, ending: Ending, message: str, **fields: Any) -> None:
    counted = [usage.count_end(turn, frame, ending) for frame in run.frames]
    turn.delete(RUNS, run.uow_id)
    if uow := turn.edit(UOWS, run.uow_id):
        uow.runs_procedure = False
    metrics = usage.metrics(counted[0])
    tell(turn, run.uow_id, run.name, ending, message=message, metrics=metrics, **fields)


def _expire(turn: Turn, run: Run) -> None:
    end(turn, run, "cancelled", f"Nobody answered in {turn.policy.run_expiry_days:g} days.")


def _end_with(turn: Turn, uow: Uow, ending: Ending) -> None:
    if uow.runs_procedure and (run := turn.get(RUNS, uow.id)):
        end(turn, run, ending, "Its unit of work ended first.")


def _follow_uow(turn: Turn, ended: UowEnded) -> None:
    _end_with(turn, ended.uow, "failed" if ended.status == "FAILED" else "cancelled")


WIRING = [
    when_due(RUNS, _expire),
    on(UowEnded, _follow_uow),
    on(UowForgotten, lambda turn, forgotten: _end_with(turn, forgotten.uow, "cancelled")),
]
