"""A person's answer releases the steps that waited for it."""

from itertools import islice

from habitus.memory import backlog, ordered, uows
from habitus.memory.backlog import PageDue, Release
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.sweeps import RowsDue, due_by_owner
from habitus.memory.rules import questions
from habitus.memory.rules.apply import go_on, record
from habitus.memory.rules.approvals import covers, records, votes
from habitus.memory.rules.approvals import starts as approvals
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, Approval, Outcome
from habitus.memory.rules.case import Case
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.match import decide, matching
from habitus.memory.rules.questions import OPTIONS, QUESTIONS, Kind, Question, queue_of_question
from habitus.memory.rules.signals import AnswerGiven, ApprovalAnswered, Subject
from habitus.memory.rules.waiters import (
    WAITERS,
    Waiter,
    command,
    load_ahead,
    still_waits,
    unpark,
    uow_of,
)
from habitus.schemas.errors import Refusal
from habitus.schemas.steps import DecisionMade

_OUTCOMES: dict[str | None, Outcome] = {"approve": "approved", "reject": "rejected"}


def answer(ctx: HandlerContext, event: DecisionMade) -> None:
    if event.request_id is None:
        _answer_unasked(ctx, event)
        return
    question = ctx.get(QUESTIONS, event.request_id)
    if question is None or _is_void(ctx, question):
        raise Refusal("unknown_request", "request_id: this user has no such open question")
    approval = questions.edit_approval(ctx, question)
    votes.check_person(event, approval)
    _check_choice(event, question.kind)
    if approval and approval.terms.rule and ctx.stamp >= approval.closes_at:  # ahead of its tick
        _close(ctx, question, None)
        return
    if approval is None or votes.may_be_remembered(ctx.owner, approval):
        subject = Subject(
            question.step_name,
            question.step_id,
            question.agent_id,
            question.role_id,
            question.uow_id,
        )
        ctx.announce(AnswerGiven(event, subject, question.field))
    elif event.remember:
        message = "Your answer is not remembered: this step's guard asks each time."
        ctx.notify("answer_not_remembered", message, user_id=event.person)
    if approval is None or votes.count(ctx, approval, event):
        _close(ctx, question, event.choice)


def time_out(ctx: HandlerContext, question: Question) -> None:
    approval = questions.edit_approval(ctx, question)
    if approval is None or ctx.time >= approval.closes_at:
        _close(ctx, question, None)
        return
    (ctx.edit(QUESTIONS, question.request_id) or question).due = approval.closes_at
    if not _is_void(ctx, question):
        _escalate(ctx, question, approval)


def _escalate(ctx: HandlerContext, question: Question, approval: Approval) -> None:
    approval.escalated_at = ctx.stamp
    records.await_answers(ctx, approval)
    request = {"user_id": ctx.owner, **questions.show_question(question, approval)}
    message = f"{question.step_name} is still waiting for approval, and you may now answer too."
    for person in dict.fromkeys(approval.terms.escalate_to):
        ctx.notify(
            "approval_escalated",
            message,
            user_id=person,
            rule_id=request["rule_id"],
            request=request,
        )


def load_due(ctx: HandlerContext, due: RowsDue) -> None:
    for view, found in due_by_owner(ctx, due, QUESTIONS):
        load_ahead(view, {question.queue: 1 for question in found})
        view.get_many(
            APPROVAL_RECORDS, [(q.approval_id, q.request_id) for q in found if q.approval_id]
        )


def release_page(ctx: HandlerContext, page: PageDue) -> None:
    if isinstance(page.work, Release):
        _release(ctx, page.work)


def _answer_unasked(ctx: HandlerContext, event: DecisionMade) -> None:
    assert event.step is not None and event.field is not None
    votes.check_person(event, None)
    _check_choice(event, "empty_data")
    name = event.step.name
    question = questions.open_about(ctx, event.agent_id, name, event.field)
    role_id = event.role_id or (question.role_id if question else None)
    subject = Subject(name, event.step.id, event.agent_id, role_id, event.uow_id)
    ctx.announce(AnswerGiven(event, subject, event.field))
    if question is not None:
        _close(ctx, question, event.choice)


def _check_choice(event: DecisionMade, kind: Kind) -> None:
    if event.choice not in OPTIONS[kind]:
        raise Refusal("invalid_event", f"choice: this question takes {', '.join(OPTIONS[kind])}")


def _is_void(ctx: HandlerContext, question: Question) -> bool:
    """An approval whose UOW has ended, and has yet to be cleared."""
    if question.kind != "approval":
        return False
    key = question.waiter_key or ordered.first(ctx, WAITERS, question.queue)
    waiter = ctx.get(WAITERS, key, question.queue) if key else None
    return waiter is not None and not still_waits(ctx, waiter)


def _close(ctx: HandlerContext, question: Question, choice: str | None) -> None:
    questions.close(ctx, question, _OUTCOMES.get(choice, "timed_out"))
    work = Release(request_id=question.request_id, field=question.field, choice=choice)
    if question.waiter_key is None:
        _release(ctx, work)
    elif waiter := unpark(ctx, question.waiter_key, question.queue):
        _tell(ctx, waiter, work)


def _release(ctx: HandlerContext, work: Release) -> None:
    """The oldest steps behind the closed question."""
    queue, most = queue_of_question(work.request_id), backlog.page_size(ctx)
    keys = list(islice(ordered.keys(ctx, WAITERS, queue), most + 1))
    if len(keys) > 1:
        load_ahead(ctx, {queue: most})
    if len(keys) > most:
        backlog.defer(ctx, queue, work)
    for key in keys[:most]:
        if waiter := unpark(ctx, key, queue):
            _tell(ctx, waiter, work)


def _tell(ctx: HandlerContext, waiter: Waiter, work: Release) -> None:
    if work.choice is None:
        command(ctx, waiter, "stop", _why_timed_out(ctx, waiter))
    elif work.field is None:
        _settle_approval(ctx, waiter, approved=work.choice == "approve")
    elif work.choice == "continue":
        waiter.empty.pop(0)
        _resume(ctx, waiter, f"A person chose to continue without {work.field}.")
    elif work.choice == "skip":
        command(ctx, waiter, "skip_remaining", "A person chose to skip the remaining steps.")
    else:
        command(ctx, waiter, "stop", "A person chose to stop.")


def _why_timed_out(ctx: HandlerContext, waiter: Waiter) -> str:
    asked = None if waiter.empty else ctx.get_many(APPROVAL_RECORDS, waiter.approvals[-1:])
    if asked and (guard := asked[0].terms.rule):
        return f'It was not approved in the time that the guard "{guard.name or guard.id}" allows.'
    return f"Nobody answered in {ctx.policy.question_days:g} days."


def _settle_approval(ctx: HandlerContext, waiter: Waiter, *, approved: bool) -> None:
    if approved:
        approvals.move_on(ctx, waiter)
        if waiter.terms:
            questions.ask(ctx, waiter)
            return
    if waiter.place_in_path is not None:
        answer = "approve" if approved else "reject"
        uows.note_approval(ctx, uow_of(ctx, waiter), waiter.place_in_path, answer)
    people = records.decided_by(ctx, waiter.approvals)
    if approved:
        go_on(
            ctx, waiter, f"{len(people)} people approved." if people[1:] else "A person approved."
        )
    else:
        if waiter.digest:  # a twin's approval is not to cover it
            covers.note_asked(ctx, waiter)
        command(ctx, waiter, "reject", "A person rejected.", params={"decided_by": people})
    ctx.announce(ApprovalAnswered(waiter, approved))


def _resume(ctx: HandlerContext, waiter: Waiter, reason: str) -> None:
    """The step's next empty field may have been answered for good while it waited."""
    while waiter.empty:
        field = waiter.empty[0]
        case = Case(waiter.kind, waiter.name, waiter.step_id, ctx.time, expects=[field])
        case.agent_id, case.role_id = waiter.agent_id, waiter.role_id
        case.needs_approval = waiter.needs_approval
        learned = [m for m in matching(ctx, case) if m.rule.stored.created_from == "user_decision"]
        if waiter.terms and waiter.terms[0].rule:  # only its guards' approvers let it run
            learned = [m for m in learned if m.rule.verdict != "approve"]
        decision = decide([m for m in learned if m.rule.trigger.field == field], case)
        if decision.verdict is None and not decision.waived:
            break
        record(ctx, uow_of(ctx, waiter), case, own_rules(ctx), decision)
        if decision.verdict is not None:
            command(ctx, waiter, decision.verdict, decision.reason, rule_id=decision.rule_id)
            return
        waiter.empty.pop(0)
        waiter.rule_id = waiter.rule_id or decision.rule_id
    go_on(ctx, waiter, reason)
