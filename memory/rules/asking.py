"""Putting a step's next question, and telling it to wait."""

from habitus.memory import backlog
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.rules import impact
from habitus.memory.rules.approvals import alerts, records, votes
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS
from habitus.memory.rules.approvals.terms import Terms, of_a_mark
from habitus.memory.rules.questions import (
    POOLS,
    QUESTIONS,
    Pool,
    Question,
    open_about,
    pool_key,
    queue_of_question,
    show_question,
)
from habitus.memory.rules.waiters import (
    Waiter,
    command,
    park,
    uow_of,
)
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import DecisionRequest, Verdict
from habitus.schemas.times import DAY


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
        alerts.if_out_of_reach(ctx, approval)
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
