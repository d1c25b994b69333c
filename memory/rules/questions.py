"""Open questions: as they are stored and shown, and closing them."""

from typing import Literal

from habitus.memory.fleet.messages import RequestWithdrawn
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.rules.approvals import alerts, records
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, Approval, Ending, Outcome
from habitus.memory.rules.records import TENANT
from habitus.memory.rules.waiters import (
    GATE_QUEUE,
    QUESTION_QUEUE,
    WAITERS,
    places_in,
    ticket_of,
    unpark,
)
from habitus.memory.uows import StepsCleared, UowEnded, UowForgotten
from habitus.schemas.envelope import Json
from habitus.schemas.times import format_time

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
    approval_id: str | None = None  # of its record, with the same exception
    shown: Json | None = None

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


def approval_of(view: View, question: Question) -> Approval | None:
    key = question.approval_id
    return None if key is None else view.get(APPROVAL_RECORDS, key, question.request_id)


def edit_approval(ctx: HandlerContext, question: Question) -> Approval | None:
    key = question.approval_id
    return None if key is None else ctx.edit(APPROVAL_RECORDS, key, question.request_id)


def show_question(question: Question, approval: Approval | None = None) -> Json:
    """The fields of its `decision-request`."""
    fields = {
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
    if approval is None:
        return fields
    return fields | {
        "approvers": approval.asked,
        "quorum": approval.terms.quorum,
        "shown": question.shown or {},
        "rule_id": approval.terms.rule and approval.terms.rule.id,
        "closes_at": format_time(approval.closes_at),
    }


def pool_key(agent_id: str | None, step_name: str, field: str) -> str:
    return compound(agent_id or "", step_name, field)


def open_about(view: View, agent_id: str | None, step_name: str, field: str) -> Question | None:
    pool = view.get(POOLS, pool_key(agent_id, step_name, field))
    return view.get(QUESTIONS, pool.request_id) if pool else None


def close(ctx: HandlerContext, question: Question, outcome: Outcome) -> None:
    """Its steps stay in its queue, to be released. What it showed is gone with its row."""
    ctx.drop(QUESTIONS, question.request_id)
    if question.field is not None:
        ctx.drop(POOLS, pool_key(question.agent_id, question.step_name, question.field))
    elif approval := edit_approval(ctx, question):
        if approval.step_ended and outcome in ("withdrawn", "timed_out"):
            outcome = "bypassed"
            alerts.bypassed(ctx, approval)
        records.close(ctx, approval, outcome)


def note_ending(ctx: HandlerContext, queue: str, ending: Ending) -> bool:
    """A step of this id ran while it waits. False if no guard has raised the question."""
    question = ctx.get(QUESTIONS, queue.removeprefix(QUESTION_QUEUE))
    approval = edit_approval(ctx, question) if question else None
    if approval is None or approval.terms.rule is None:
        return False
    approval.step_ended = ending
    return True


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
            close(ctx, question, "withdrawn")


def drop_waiters(ctx: HandlerContext, ended: UowEnded | UowForgotten | StepsCleared) -> None:
    if places := places_in(ended.steps):
        ctx.get_many(WAITERS, places)
        for key, queue in places:
            withdraw(ctx, key, queue)
