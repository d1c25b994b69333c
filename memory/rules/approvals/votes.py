"""Who may answer an approval, and when enough of them have."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.approvals import records
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, Answer, Approval
from habitus.memory.rules.approvals.terms import Terms
from habitus.memory.rules.waiters import Waiter
from habitus.schemas.errors import Refusal
from habitus.schemas.steps import DecisionMade


def check_person(event: DecisionMade, approval: Approval | None) -> None:
    """Any question but an approval is for its own user alone."""
    person = event.person
    if person in (approval.asked if approval else (event.user_id,)):
        return
    why = "is not among those who may answer this question"
    if approval and person in approval.terms.escalate_to:
        why = "may answer only once this question has been escalated"
    elif approval and person in (event.user_id, approval.actor_id):
        why = "may not answer for a step of their own"
    raise Refusal("forbidden", f"decided_by: this person {why}")


def may_be_remembered(user_id: str, approval: Approval) -> bool:
    """It would be a rule of the step's user, so only if that is who decides alone."""
    is_alone = approval.asked == [user_id] and approval.terms.quorum == 1
    return is_alone and approval.terms.may_be_learned


def count(ctx: HandlerContext, approval: Approval, event: DecisionMade) -> bool:
    """Whether that settles it. A second approval by one person changes nothing."""
    is_in_favour = event.choice == "approve"
    if not (is_in_favour and event.person in approval.in_favour):
        answer = Answer(
            by=event.person,
            choice="approve" if is_in_favour else "reject",
            at=ctx.stamp,
            comment=event.comment or None,
            relayed_by=event.relayed_by,
        )
        approval.answers.append(answer)
    return not is_in_favour or approval.has_its_quorum


def answers_so_far(ctx: HandlerContext, waiter: Waiter, terms: Terms) -> list[Answer]:
    """Those for the step's earlier guards count for this one too, if it shows nothing new."""
    found = {
        answer.by: answer
        for earlier in reversed(ctx.get_many(APPROVAL_RECORDS, waiter.approvals))
        if set(terms.fields) <= set(earlier.terms.fields)
        for answer in earlier.answers
        if answer.by in terms.approvers
    }
    return sorted(found.values(), key=lambda answer: answer.at)


def pass_those_answered(ctx: HandlerContext, waiter: Waiter) -> None:
    """Nobody is asked twice about one start."""
    while waiter.terms:
        answers = answers_so_far(ctx, waiter, waiter.terms[0])
        if len(answers) < waiter.terms[0].quorum:
            return
        approval = records.begin(ctx, waiter, waiter.terms.pop(0), waiter.approvals[-1][1])
        approval.answers = answers
        records.end(ctx, approval, "approved")
        waiter.approvals.append(approval.place)
