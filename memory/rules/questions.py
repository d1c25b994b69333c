"""Open questions: raising them, pooling the steps behind them, and closing them."""

from typing import Literal

from habitus.memory import backlog
from habitus.memory.fleet.messages import RequestWithdrawn
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.rules import impact
from habitus.memory.rules.approvals import records, votes
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, Approval, Outcome
from habitus.memory.rules.approvals.terms import Terms, of_a_mark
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
    uow_of,
)
from habitus.memory.uows import StepsCleared, UowEnded, UowForgotten
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import DecisionRequest, Verdict
from habitus.schemas.rules import ADMIN
from habitus.schemas.times import DAY, format_time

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


def ask(ctx: HandlerContext, waiter: Waiter) -> Json:
    """Ask about the step's first empty field, or else for its next approval."""
    waiter.questions += 1
    if not waiter.empty:
        return _ask_for_approval(ctx, waiter)
    field = waiter.empty[0]
    pooled = open_about(ctx, waiter.agent_id, waiter.name, field)
    question = pooled or _raise(ctx, waiter, field)
    params = _params(question, waiter.terms)
    reason = f"{field} is empty, so a person is asked."
    output = command(ctx, waiter, "ask", reason, rule_id=waiter.rule_id, params=params)
    park(ctx, waiter, question.queue, opens_it=pooled is None)
    if pooled is None:
        ctx.emit(DecisionRequest, user_id=ctx.owner, **show_question(question))
    return output


def _ask_for_approval(ctx: HandlerContext, waiter: Waiter) -> Json:
    terms = waiter.terms.pop(0) if waiter.terms else of_a_mark(ctx.owner)
    question = _raise(ctx, waiter, None)
    approval = records.begin(ctx, waiter, terms, question.request_id)
    approval.answers = votes.answers_so_far(ctx, waiter, terms)
    waiter.approvals.append(approval.place)
    records.await_answers(ctx, approval)
    if waiter.bound_by in terms.fields:  # no insight may keep what was shown
        waiter.bound_value = None
    question.approval_id, question.shown = approval.id, terms.shown or None
    question.due = min(approval.closes_at, approval.escalates_at or approval.closes_at)
    output = _tell_to_wait(ctx, waiter, terms, question)
    park(ctx, waiter, question.queue, opens_it=True)
    ctx.emit(DecisionRequest, user_id=ctx.owner, **show_question(question, approval))
    if terms.rule is not None:
        uow = uow_of(ctx, waiter)
        impact.count_wait(ctx, uow, waiter.step_id, terms.rule.key)
        if approval.closes_at >= uow.active_at + ctx.policy.uow_silence_days * DAY:
            uow.active_at = approval.closes_at  # or the UOW would end as silent while it waits
        if len({*terms.approvers, *terms.escalate_to}) < terms.quorum:
            why = f"needs {terms.quorum} to approve, and too few may answer. It will time out"
            _alert(ctx, approval, "approval_out_of_reach", why)
    return output


def _params(question: Question, to_be_met: list[Terms]) -> Json:
    params: Json = {
        "request_id": question.request_id,
        "kind": question.kind,
        "field": question.field,
    }
    if any(terms.rule and terms.rule.enforced for terms in to_be_met):
        params["enforced"] = True  # so its engine is to wait even while habitus is away
    return params


def _tell_to_wait(ctx: HandlerContext, waiter: Waiter, terms: Terms, question: Question) -> Json:
    params = _params(question, [terms, *waiter.terms])
    if (guard := terms.rule) is None:
        reason = "This step needs approval, so a person is asked."
        return command(ctx, waiter, "ask", reason, rule_id=waiter.rule_id, params=params)
    verdict: Verdict = "ask"
    if terms.names_approvers:  # so that no client puts the question to its own user
        verdict, params["held_by"] = "wait", "approval"
    who = "a person" if terms.quorum == 1 else f"{terms.quorum} people"
    reason = f'The guard "{guard.name or guard.id}" needs {who} to approve this step.'
    return command(
        ctx, waiter, verdict, reason, rule_id=guard.id, rule_scope=guard.scope, params=params
    )


def _alert(ctx: HandlerContext, approval: Approval, kind: str, what: str) -> None:
    """To whoever can change the guard."""
    guard = approval.terms.rule
    assert guard is not None
    ctx.notify(
        kind,
        f'Under the guard "{guard.name or guard.id}", {approval.step_name} {what}.',
        user_id=ctx.owner if guard.scope == "user" else ADMIN,
        rule_id=guard.id,
        severity="high",
        approval_id=approval.id,
    )


def close(ctx: HandlerContext, question: Question, outcome: Outcome) -> None:
    """Its steps stay in its queue, to be released. What it showed is gone with its row."""
    ctx.drop(QUESTIONS, question.request_id)
    if question.field is not None:
        ctx.drop(POOLS, pool_key(question.agent_id, question.step_name, question.field))
    elif approval := edit_approval(ctx, question):
        records.close(ctx, approval, outcome)


def close_as_bypassed(ctx: HandlerContext, queue: str) -> bool:
    """False if no guard has raised the question."""
    question = ctx.get(QUESTIONS, queue.removeprefix(QUESTION_QUEUE))
    approval = approval_of(ctx, question) if question else None
    if question is None or approval is None or approval.terms.rule is None:
        return False
    close(ctx, question, "bypassed")
    _alert(ctx, approval, "approval_bypassed", "was completed without its approval")
    return True


def _is_taken(view: View, request_id: str) -> bool:
    """Also by a closed approval, or a late answer to that could be taken for another step's."""
    if view.get(QUESTIONS, request_id) is not None:
        return True
    was_asked = any(not one.approved_by_rule for one in view.scan(APPROVAL_RECORDS, request_id))
    return was_asked or backlog.is_deferred(view, queue_of_question(request_id))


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
            close(ctx, question, "withdrawn")


def drop_waiters(ctx: HandlerContext, ended: UowEnded | UowForgotten | StepsCleared) -> None:
    if places := places_in(ended.steps):
        ctx.get_many(WAITERS, places)
        for key, queue in places:
            withdraw(ctx, key, queue)
