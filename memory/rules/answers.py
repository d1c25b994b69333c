"""A person's answer releases the steps that waited for it."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules import questions
from habitus.memory.rules.apply import go_on, record
from habitus.memory.rules.case import Case
from habitus.memory.rules.match import decide, matching
from habitus.memory.rules.questions import OPTIONS, QUESTIONS, Kind, Question
from habitus.memory.rules.signals import AnswerGiven, ApprovalAnswered, Subject
from habitus.memory.rules.waiters import Waiter, command, uow_of
from habitus.schemas.errors import Refusal
from habitus.schemas.steps import DecisionMade


def answer(ctx: HandlerContext, event: DecisionMade) -> None:
    if event.request_id is None:
        _answer_unasked(ctx, event)
        return
    question = ctx.get(QUESTIONS, event.request_id)
    if question is None:
        raise Refusal("unknown_request", "request_id: this user has no such open question")
    _check_choice(event, question.kind)
    subject = Subject(
        question.step_name, question.step_id, question.agent_id, question.role_id, question.uow_id
    )
    ctx.announce(AnswerGiven(event, subject, question.field))
    if question.field is None:
        _settle_approval(ctx, question, approved=event.choice == "approve")
    else:
        _release(ctx, question, event)


def _answer_unasked(ctx: HandlerContext, event: DecisionMade) -> None:
    assert event.step is not None and event.field is not None
    _check_choice(event, "empty_data")
    name = event.step.name
    question = questions.open_about(ctx, event.agent_id, name, event.field)
    role_id = event.role_id or (question.role_id if question else None)
    subject = Subject(name, event.step.id, event.agent_id, role_id, event.uow_id)
    ctx.announce(AnswerGiven(event, subject, event.field))
    if question is not None:
        _release(ctx, question, event)


def _check_choice(event: DecisionMade, kind: Kind) -> None:
    if event.choice not in OPTIONS[kind]:
        raise Refusal("invalid_event", f"choice: this question takes {', '.join(OPTIONS[kind])}")


def _settle_approval(ctx: HandlerContext, question: Question, *, approved: bool) -> None:
    for waiter in questions.close(ctx, question):
        if waiter.place_in_path is not None:
            uow_of(ctx, waiter).approvals[waiter.place_in_path] = (
                "approve" if approved else "reject"
            )
        if approved:
            command(ctx, waiter, "approve", "A person approved.")
        else:
            command(ctx, waiter, "reject", "A person rejected.")
        ctx.announce(ApprovalAnswered(waiter, approved))


def _release(ctx: HandlerContext, question: Question, event: DecisionMade) -> None:
    for waiter in questions.close(ctx, question):
        if event.choice == "continue":
            waiter.empty.pop(0)
            _resume(ctx, waiter, f"A person chose to continue without {question.field}.")
        elif event.choice == "skip":
            command(ctx, waiter, "skip_remaining", "A person chose to skip the remaining steps.")
        else:
            command(ctx, waiter, "stop", "A person chose to stop.")


def _resume(ctx: HandlerContext, waiter: Waiter, reason: str) -> None:
    """The step's next empty field may have been answered for good while it waited."""
    while waiter.empty:
        field = waiter.empty[0]
        case = Case(waiter.kind, waiter.name, waiter.step_id, ctx.time, expects=[field])
        case.agent_id, case.role_id = waiter.agent_id, waiter.role_id
        case.needs_approval = waiter.needs_approval
        learned = [m for m in matching(ctx, case) if m.rule.stored.created_from == "user_decision"]
        decision = decide([m for m in learned if m.rule.trigger.field == field], case)
        if decision.verdict is None and not decision.waived:
            break
        record(ctx, uow_of(ctx, waiter), case, decision)
        if decision.verdict is not None:
            command(ctx, waiter, decision.verdict, decision.reason, rule_id=decision.rule_id)
            return
        waiter.empty.pop(0)
        waiter.rule_id = waiter.rule_id or decision.rule_id
    go_on(ctx, waiter, reason)
