"""Open questions: raising them, pooling the steps behind them, and closing them."""

from typing import Literal

from habitus.memory import backlog
from habitus.memory.fleet.messages import RequestWithdrawn
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.rules.records import TENANT
from habitus.memory.rules.waiters import (
    GATE_QUEUE,
    QUESTION_QUEUE,
    WAITERS,
    Waiter,
    command,
    park,
    places_in,
    ticket_of,
    unpark,
)
from habitus.memory.uows import StepsCleared, UowEnded, UowForgotten
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import DecisionRequest

Kind = Literal["empty_data", "approval"]
OPTIONS: dict[Kind, dict[str, str]] = {
    "empty_data": {
        "continue": "Continue without it",
        "stop": "Stop the run and alert me",
        "skip": "Skip the remaining steps",
        "once": "Stop this time, and ask me again next time",
    },
    "approval": {"approve": "Approve", "reject": "Reject"},
}


class Question(Record):
    request_id: str
    kind: Kind
    uow_id: str
    step_id: str
    step_name: str
    asked_at: int
    field: str | None = None
    agent_id: str | None = None
    role_id: str | None = None
    bound_by: str | None = None
    bound_value: float | None = None
    waiter_key: str | None = None  # of an approval, unless version 0.1 raised it

    @property
    def queue(self) -> str:
        return queue_of_question(self.request_id)

    @property
    def title(self) -> str:
        if self.kind == "approval":
            return f"Approve {self.step_name}?"
        return f"{self.step_name} has no {self.field}. What should happen?"


class Pool(Record):
    request_id: str


QUESTIONS = Table("question", Question)  # by request id
POOLS = Table("question_pool", Pool)  # the open question about an (agent, step name, field)


def queue_of_question(request_id: str) -> str:
    return QUESTION_QUEUE + request_id


def is_question(queue: str) -> bool:
    return queue.startswith(QUESTION_QUEUE)


def show_question(question: Question) -> Json:
    """The fields of its `decision-request`."""
    return {
        "request_id": question.request_id,
        "kind": question.kind,
        "uow_id": question.uow_id,
        "agent_id": question.agent_id,
        "step_id": question.step_id,
        "step_name": question.step_name,
        "field": question.field,
        "title": question.title,
        "options": [{"id": key, "label": label} for key, label in OPTIONS[question.kind].items()],
    }


def pool_key(agent_id: str | None, step_name: str, field: str) -> str:
    return compound(agent_id or "", step_name, field)


def open_about(view: View, agent_id: str | None, step_name: str, field: str) -> Question | None:
    pool = view.get(POOLS, pool_key(agent_id, step_name, field))
    return view.get(QUESTIONS, pool.request_id) if pool else None


def ask(ctx: HandlerContext, waiter: Waiter) -> Json:
    """Ask about the step's first empty field, or else for its approval."""
    field = waiter.empty[0] if waiter.empty else None
    waiter.questions += 1
    pooled = open_about(ctx, waiter.agent_id, waiter.name, field) if field else None
    question = pooled or _raise(ctx, waiter, field)
    reason = f"{field} is empty" if field else "This step needs approval"
    params = {"request_id": question.request_id, "kind": question.kind, "field": field}
    output = command(
        ctx,
        waiter,
        "ask",
        f"{reason}, so a person is asked.",
        rule_id=waiter.rule_id,
        params=params,
    )
    park(ctx, waiter, question.queue, opens_it=pooled is None)
    if pooled is None:
        ctx.emit(DecisionRequest, user_id=ctx.owner, **show_question(question))
    return output


def close(ctx: HandlerContext, question: Question) -> None:
    """Its steps stay in its queue, to be released."""
    ctx.drop(QUESTIONS, question.request_id)
    if question.field is not None:
        ctx.drop(POOLS, pool_key(question.agent_id, question.step_name, question.field))


def _is_taken(view: View, request_id: str) -> bool:
    is_open = view.get(QUESTIONS, request_id) is not None
    return is_open or backlog.is_deferred(view, queue_of_question(request_id))


def _raise(ctx: HandlerContext, waiter: Waiter, field: str | None) -> Question:
    request_id = (
        waiter.event_id if waiter.questions == 1 else f"{waiter.event_id}:{waiter.questions}"
    )
    while _is_taken(ctx, request_id):  # an event's own id may end in ":2"
        waiter.questions += 1
        request_id = f"{waiter.event_id}:{waiter.questions}"
    question = Question(
        request_id=request_id,
        kind="empty_data" if field else "approval",
        uow_id=waiter.uow_id,
        step_id=waiter.step_id,
        step_name=waiter.name,
        asked_at=ctx.time,
        field=field,
        agent_id=waiter.agent_id,
        role_id=waiter.role_id,
        bound_by=waiter.bound_by,
        bound_value=waiter.bound_value,
        waiter_key=None if field else waiter.key,
        due=ctx.after_days(ctx.policy.question_days),
    )
    if field is not None:
        ctx.put(POOLS, Pool(request_id=request_id), pool_key(waiter.agent_id, waiter.name, field))
    return ctx.put(QUESTIONS, question, request_id)


def withdraw(ctx: HandlerContext, key: str, queue: str) -> None:
    """The waiter gets no further command, and its approval is closed.

    A question about an empty field stays open, since its answer still makes a rule.
    """
    unpark(ctx, key, queue)
    if queue == GATE_QUEUE:
        ctx.send_to_role(TENANT, RequestWithdrawn(ticket=ticket_of(ctx, key)))
    elif is_question(queue):
        question = ctx.get(QUESTIONS, queue.removeprefix(QUESTION_QUEUE))
        if question is not None and question.kind == "approval":
            close(ctx, question)


def drop_waiters(ctx: HandlerContext, ended: UowEnded | UowForgotten | StepsCleared) -> None:
    if places := places_in(ended.steps):
        ctx.get_many(WAITERS, places)
        for key, queue in places:
            withdraw(ctx, key, queue)
