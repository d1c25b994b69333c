"""Tools that put a model's steps under the user's rules."""

import asyncio
import uuid
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, Field

from habitus.api.mcp.procedures import Progress, progress_in
from habitus.api.mcp.tool import Arguments, Call, TaskId, Tool, ToolContext
from habitus.memory.kernel.context import Reader
from habitus.memory.rules.slots import read_starts
from habitus.memory.rules.waiters import waiter_of_step
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Id, Json, Lower, Model
from habitus.schemas.errors import HabitusError
from habitus.schemas.outputs import RuleCommand, Verdict
from habitus.schemas.steps import (
    MOST_SHOWN,
    Amount,
    StepCompleted,
    StepEffect,
    StepEvent,
    StepFailed,
    StepStarted,
    Text,
)
from habitus.schemas.times import SECOND, parse_time
from habitus.service.decide import next_command

_GATE_SECONDS = 2  # so that a start which the gate lets go at once costs the model no second call


def _plain_name(name: str) -> str:
    # A path writes an answered approval as `name=approve`.
    if "=" in name:
        raise ValueError("may not hold =")
    return name


Part = Annotated[Text, AfterValidator(_plain_name)]


class OfStep(Arguments):
    task_id: TaskId
    step_id: Annotated[Id, AfterValidator(_plain_name)] = Field(
        description="A stable name, such as send_invoice; in a procedure, its step_id."
    )
    plugin: Part | None = Field(None, description="The system that the step uses, such as crm.")
    action: Part | None = Field(None, description="What it does there, such as search.")
    expects: list[Id] | None = Field(None, description="Fields of data that should not be empty.")
    effect: Annotated[StepEffect | None, Lower] = Field(
        None, description="write, if doing it twice would harm, as with paying or sending."
    )


class Start(OfStep):
    data: Any = Field(None, description="The step's input.")
    needs_approval: bool = Field(False, description="A person must approve this step.")
    bound_by: Text | None = Field(None, description="The field of data with the amount at stake.")
    show: list[Id] | None = Field(
        None, max_length=MOST_SHOWN, description="Fields of data that an approver should see."
    )


class Failure(Arguments):
    code: str | None = Field(None, description="Such as an HTTP status.")
    message: str | None = None
    retry_after_ms: float | None = Field(None, ge=0)
    not_started: bool | None = Field(
        None, description="True only if the error proves that no request was sent."
    )
    permanent: bool | None = Field(
        None, description="True if waiting cannot help, as with a spent quota."
    )


class Metrics(Model):
    duration_ms: Amount | None = None
    tokens: Amount | None = None
    cost_usd: Amount | None = None


class Result(OfStep):
    data: Any = Field(None, description="The step's output.")
    error: Failure | None = Field(None, description="Give it only if the step failed.")
    metrics: Metrics | None = None


class Waiting(Arguments):
    task_id: TaskId
    ticket: str = Field(pattern=r"^[0-9a-f]{32}-[1-9][0-9]{0,3}$", description="The latest one.")
    seconds: float = Field(20, ge=0, le=30, description="How long to wait.")


class Answer(Model):
    verdict: Verdict
    reason: str
    delay_ms: int = Field(0, description="Wait this long before you act.")
    params: Json = Field(default_factory=dict)
    rule_id: str | None = None
    ticket: str | None = Field(None, description="With ask or wait: pass it to await_verdict.")
    procedure: Progress | None = Field(None, description="If this moved the task's procedure on.")


async def decide(call: Call, given: Start) -> Answer:
    """Ask, before each step and each retry, whether to take it. Obey the `verdict`:

    proceed, approve: wait `delay_ms`, take the step, then call report_step.
    skip: leave this step out. skip_remaining: leave out the rest too; the task is complete.
    stop, reject: do not take it; end the task and tell the user why.
    use_cached: do not take it; its result is `params.output`.
    fallback: use the default value or the other tool that `params` names.
    ask, wait: do not take it yet; call await_verdict. Only a person can answer an `ask`.
    A `wait` for approvers, or for a system that is down or paused, may be long: take other steps
    meanwhile. An approval covers the step with this `data`, once, and again after each `retry`.
    """
    kind = "human_approval" if given.needs_approval else None
    step = {"type": kind, "bound_by": given.bound_by, "show": given.show}
    answer = await _send(call.ctx, StepStarted, given, step, data=given.data)
    is_at_the_gate = answer.params.keys() & {"held_by", "reserved"}
    if not (answer.ticket and is_at_the_gate) or "request_id" in answer.params:
        return answer
    later = await _follow(call.ctx, given.task_id, answer.ticket, _GATE_SECONDS)
    return later.model_copy(update={"procedure": answer.procedure}) if later else answer


async def report_step(call: Call, given: Result) -> Answer:
    """Report a step's output, or its `error`, and learn what to do next.

    retry: wait `delay_ms`, call decide, then try again. proceed: go on to the next step.
    fail: do not try again, nor do it another way if it is a write: it may have happened.
    The other verdicts are those of decide. For a procedure's call, `procedure` says what is next.
    """
    event = StepCompleted if given.error is None else StepFailed
    fields = given.model_dump(include={"data", "error", "metrics"})
    return await _send(call.ctx, event, given, {}, **fields)


async def await_verdict(call: Call, given: Waiting) -> Answer:
    """Wait for the verdict of a step that got `ask` or `wait`.

    If the result has a `ticket`, the step still waits: call again with it, or tell the user that a
    question is waiting for them in habitus, or that the step waits for its approvers or is held.
    """
    answer = await _follow(call.ctx, given.task_id, given.ticket, given.seconds)
    return answer or Answer(verdict="wait", reason="No answer has come yet.", ticket=given.ticket)


async def _follow(ctx: ToolContext, task_id: str, ticket: str, seconds: float) -> Answer | None:
    (event_id, number), uow_id = ticket.split("-"), ctx.uow_id(task_id)
    until = wall_clock() + seconds * SECOND
    raw = await next_command(ctx.session, ctx.user_id, uow_id, event_id, int(number), seconds)
    if raw is None:
        return None
    if (command := orjson.loads(raw))["uow_id"] != uow_id:
        raise HabitusError("ticket: belongs to another task")
    while left := _until_its_moment(command):
        if (room := until - wall_clock()) <= 0:
            break
        await asyncio.sleep(min(left, room) / SECOND)
    return _answer(command, int(number))


async def _send(
    ctx: ToolContext, event: type[StepEvent], given: OfStep, more: Json, **fields: Any
) -> Answer:
    await ctx.session.read(lambda reader: _check_free(reader, ctx, given, event))
    event_id, uow_id = uuid.uuid4().hex, ctx.uow_id(given.task_id)
    step = {"id": given.step_id, "plugin": given.plugin, "action": given.action, **more}
    step["effect"] = given.effect
    outputs = await ctx.write(
        event, id=event_id, uow_id=uow_id, step=step, expects=given.expects, **fields
    )
    # The gate may have let the start through already, which spares the model a call.
    commands = [o for o in outputs if o["type"] == RuleCommand.TYPE and o["event_id"] == event_id]
    answer = _answer(commands[-1], len(commands))
    answer.procedure = progress_in(outputs, ctx, given.task_id)
    return answer


def _check_free(reader: Reader, ctx: ToolContext, given: OfStep, event: type[StepEvent]) -> None:
    """A second event of a waiting step would get a verdict that no person gave."""
    if (uow := ctx.open_task(reader, given.task_id)) is None:
        return
    view = reader.view(ctx.user_id)
    starts = read_starts(view, uow, given.step_id)
    running = (start for start in starts.open if not start.queue) if starts else ()
    if event is not StepStarted and any(start.slots or start.permit for start in running):
        return  # it is the ending of a twin that runs, and whose slot the other may be waiting for
    if waiter := waiter_of_step(view, uow, given.step_id):
        ticket = _ticket(waiter.event_id, waiter.commands)
        raise HabitusError(f"step_id: it still waits; call await_verdict with ticket {ticket}")


def _answer(command: Json, number: int) -> Answer:
    if left := _until_its_moment(command):  # a model has no clock, so the server keeps the delay
        why = f"It is this step's turn in {left / SECOND:.1f} s."
        ticket = _ticket(command["event_id"], number - 1)
        return Answer(
            **command | {"verdict": "wait", "reason": why, "delay_ms": left}, ticket=ticket
        )
    if command["params"].get("reserved"):
        command = command | {"delay_ms": 0}
    waits = command["verdict"] in ("ask", "wait")
    return Answer(**command, ticket=_ticket(command["event_id"], number) if waits else None)


def _until_its_moment(command: Json) -> int:
    if not (command["params"].get("reserved") and command["delay_ms"]):
        return 0
    left: int = parse_time(command["time"]) + command["delay_ms"] - wall_clock()
    return max(left, 0)


def _ticket(event_id: str, commands: int) -> str:
    return f"{event_id}-{commands + 1}"


TOOLS = [
    Tool(decide, "Decide on a step"),
    Tool(report_step, "Report a step"),
    Tool(await_verdict, "Await a verdict", read_only=True),
]
