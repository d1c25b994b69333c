"""Tools that let a model host the user's procedures. What a run asks, only the user answers.

A model's own words are only ever the first utterance of a new UOW, so they cannot be a reply.
"""

from typing import Any, Literal

import orjson
from mcp.types import ElicitResult
from pydantic import Field

from habitus.api.mcp.tasks import new_task_id
from habitus.api.mcp.tool import Arguments, Call, TaskId, Tool, ToolContext, first_of
from habitus.memory.procedures import language, queries
from habitus.memory.procedures.records import RUNS, Pause, Run
from habitus.schemas.envelope import Json, Model
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import derive
from habitus.schemas.procedures import RunStatus, RunStep, Utterance

_PAGE = 50
_YES_OR_NO = {"type": "boolean", "title": "Go ahead", "default": False}


class Browse(Arguments):
    offset: int = Field(0, ge=0)


class Summary(Model):
    name: str
    trigger_pattern: str
    description: str | None = None
    examples: list[str] | None = None
    success_rate: float


class Procedures(Model):
    items: list[Summary]
    next_offset: int | None = None


class Request(Arguments):
    text: str = Field(description="What the user asked for, in their words.")
    params: Json | None = Field(None, description="Values that you already know, by name.")


class OfRun(Arguments):
    task_id: TaskId


class Progress(Model):
    task_id: str
    uow_id: str = Field(description="The name by which people can look this task up.")
    status: Literal[RunStatus, "ended"]
    procedure: str | None = None
    message: str | None = None
    prompt: str | None = Field(None, description="The whole procedure, in words.")
    step_id: str | None = None
    action: str | None = None
    arguments: Json | None = None
    extract: list[str] | None = Field(None, description="Arguments for you to fill in.")
    choices: list[Any] | None = None
    missing: str | None = None


async def list_procedures(call: Call, given: Browse) -> Procedures:
    """List the user's saved procedures: sequences of tool calls that a sentence starts."""
    found = await call.ctx.session.read(lambda r: queries.procedures(r, call.ctx.user_id))
    end = given.offset + _PAGE
    items = [Summary(**one) for one in found[given.offset : end]]
    return Procedures(items=items, next_offset=end if end < len(found) else None)


async def run_procedure(call: Call, given: Request) -> Progress:
    """Start, as a new task, the user's procedure that matches their request. Act on `status`:

    call: run your own tool `action` with `arguments`, then call report_step with this `step_id`.
    confirm, ask: the question is for the user, not for you; call continue_procedure.
    busy: a step waits for a verdict; call await_verdict, then continue_procedure.
    done, failed, cancelled, ended: the run is over; call report_outcome.
    no_match: no procedure fits, so do the work step by step with decide.
    """
    if language.teaching(given.text):
        raise HabitusError("text: only the user can teach a shortcut")
    if language.says_auto(given.text):
        raise HabitusError(
            'text: a first or last word "auto" or "automatically" would skip the '
            "user's confirmations; leave it out"
        )
    ctx, task_id = call.ctx, new_task_id()
    outputs = await ctx.write(Utterance, uow_id=ctx.uow_id(task_id), **dict(given))
    progress = progress_in(outputs, ctx, task_id)
    assert progress is not None
    return progress


async def continue_procedure(call: Call, given: OfRun) -> Progress:
    """Learn what a procedure needs next. If that is an answer, the user is shown a form for it.

    If it returns a new question, call it again. If it returns the same one, the user has not
    answered: show them `message` and `uow_id`, since they can also answer in habitus. For an `ask`,
    you may instead end the task as CANCELLED, and start again with the `missing` value in `params`.
    """
    ctx, task_id = call.ctx, given.task_id
    run = await _run(ctx, task_id)
    if run is None or run.pause is None or run.pause.status == "call":
        return _standing(ctx, task_id, run)
    key = _question_key(run)
    answer = await call.person.ask(key, run.pause.fields["message"], _form(run.pause))
    text = answer and _as_reply(run.pause, answer)
    # The run may have moved on while the form was open.
    run = await _run(ctx, task_id)
    if text and run is not None and _question_key(run) == key:
        # With the question as its id, a second answer to it is dropped as a repeat.
        outputs = await ctx.write(Utterance, id=key, uow_id=run.uow_id, text=text)
        if progress := progress_in(outputs, ctx, task_id):
            return progress
        run = await _run(ctx, task_id)
    return _standing(ctx, task_id, run)


def progress_in(outputs: list[Json], ctx: ToolContext, task_id: str) -> Progress | None:
    step = first_of(outputs, RunStep.TYPE, uow_id=ctx.uow_id(task_id))
    return None if step is None else Progress(task_id=task_id, **step)


async def _run(ctx: ToolContext, task_id: str) -> Run | None:
    return await ctx.session.read(lambda r: r.view(ctx.user_id).get(RUNS, ctx.uow_id(task_id)))


def _standing(ctx: ToolContext, task_id: str, run: Run | None) -> Progress:
    fields: Json = {"status": "ended", "message": "No procedure is running in this task."}
    if run is not None and run.pause is not None:
        fields = {"status": run.pause.status, **run.pause.fields}
        fields = {"status": "busy"} if run.pause.held_by else fields
        fields["procedure"] = run.name
    return Progress(task_id=task_id, uow_id=ctx.uow_id(task_id), **fields)


def _question_key(run: Run) -> str:
    asked = orjson.dumps([run.steps_taken, run.pause and run.pause.fields])
    return derive("reply", run.uow_id, asked.decode())


def _form(pause: Pause) -> Json:
    if pause.status == "ask":
        return {"type": "string", "title": pause.fields["missing"], "minLength": 1}
    if pause.fields["expects"] == "yes_no":
        return _YES_OR_NO
    numbered = enumerate(pause.fields["choices"], 1)
    options = [{"const": str(number), "title": language.label(one)} for number, one in numbered]
    return {"type": "string", "title": "Your choice", "oneOf": options}


def _as_reply(pause: Pause, answer: ElicitResult) -> str | None:
    """None if the form was closed, or holds nothing that the run would understand."""
    if answer.action != "accept":
        return "cancel" if answer.action == "decline" else None
    value = (answer.content or {}).get("answer")
    if pause.fields.get("expects") == "yes_no":
        return "yes" if value is True else "no" if value is False else None
    text = value.strip() if isinstance(value, str) else ""
    if pause.status == "confirm" and language.chosen(pause.fields["choices"], text) is None:
        return None
    return text or None


TOOLS = [
    Tool(list_procedures, "List procedures", read_only=True),
    Tool(run_procedure, "Run a procedure"),
    Tool(continue_procedure, "Continue a procedure"),
]
