"""Open questions: raising them, pooling the steps behind them, and closing them."""

from collections.abc import Iterator
from typing import Literal

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.rules.waiters import WAITERS, Waiter, command, park, unpark
from habitus.memory.uows import Uow, UowEnded, UowForgotten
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
_QUEUE = "question:"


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
    return _QUEUE + request_id


def is_question(queue: str) -> bool:
    return queue.startswith(_QUEUE)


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


def open_about(view: View, agent_id: str | None, step_name: str, field: str) -> Question | None:
    pool = view.get(POOLS, compound(agent_id or "", step_name, field))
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
    park(ctx, waiter, question.queue)
    if pooled is None:
        ctx.emit(DecisionRequest, user_id=ctx.owner, **show_question(question))
    return output


def close(ctx: HandlerContext, question: Question) -> Iterator[Waiter]:
    """Closes it at once, and then hands over the steps that wait behind it, oldest first."""
    ctx.delete(QUESTIONS, question.request_id)
    if question.field is not None:
        ctx.delete(POOLS, compound(question.agent_id or "", question.step_name, question.field))
    return _drain(ctx, question.queue)


def _drain(ctx: HandlerContext, queue: str) -> Iterator[Waiter]:
    while waiter := ctx.first(WAITERS, queue):
        unpark(ctx, waiter, queue)
        yield waiter


def _raise(ctx: HandlerContext, waiter: Waiter, field: str | None) -> Question:
    request_id = (
        waiter.event_id if waiter.questions == 1 else f"{waiter.event_id}:{waiter.questions}"
    )
    while ctx.get(QUESTIONS, request_id):  # an event's own id may end in ":2"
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
        due=ctx.after_days(ctx.policy.question_days),
    )
    if field is not None:
        pool_key = compound(waiter.agent_id or "", waiter.name, field)
        ctx.put(POOLS, Pool(request_id=request_id), pool_key)
    return ctx.put(QUESTIONS, question, request_id)


def time_out(ctx: HandlerContext, question: Question) -> None:
    for waiter in close(ctx, question):
        command(ctx, waiter, "stop", f"Nobody answered in {ctx.policy.question_days:g} days.")


def withdraw(ctx: HandlerContext, uow: Uow, key: str) -> None:
    """The waiter gets no further command, and its approval is closed.

    A question about an empty field stays open, since its answer still makes a rule.
    """
    queue = uow.waiting.pop(key)
    ctx.delete(WAITERS, key, queue)
    if is_question(queue):
        question = ctx.get(QUESTIONS, queue.removeprefix(_QUEUE))
        if question is not None and question.kind == "approval":
            ctx.delete(QUESTIONS, question.request_id)


def drop_waiters(ctx: HandlerContext, ended: UowEnded | UowForgotten) -> None:
    for key in list(ended.uow.waiting):
        withdraw(ctx, ended.uow, key)
