"""The record of an approval, from its question until its retention is over. It has no `data`."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, StoredStruct, Table
from habitus.memory.rules.approvals.terms import CitedRule, Terms
from habitus.memory.rules.waiters import Waiter
from habitus.schemas.ids import derive
from habitus.schemas.steps import Relay

# `bypassed`: the step was reported to have run while its question was still open.
Outcome = Literal["open", "approved", "rejected", "timed_out", "withdrawn", "bypassed"]
Ending = Literal["completed", "failed"]
Place = tuple[str, str]  # a record's id and its request's


class Answer(StoredStruct):
    by: str  # empty once the person has been erased
    choice: Literal["approve", "reject"]
    at: int
    comment: str | None = None
    relayed_by: Relay | None = None


class Approval(Record):
    """Its times are stamps, so while the clock is on they are not the sender's to choose."""

    id: str  # sorts by age
    request_id: str
    event_id: str
    uow_id: str
    step_id: str
    step_name: str
    terms: Terms
    asked_at: int
    closes_at: int
    agent_id: str | None = None
    role_id: str | None = None
    actor_id: str | None = None

    answers: list[Answer] = msgspec.field(default_factory=list)
    escalated_at: int | None = None
    outcome: Outcome = "open"
    closed_at: int | None = None
    approved_by_rule: CitedRule | None = None
    further_starts: int = 0  # that it covered, each after a `retry`
    step_ended: Ending | None = None  # as last reported, under a guard

    @property
    def place(self) -> Place:
        return self.id, self.request_id

    @property
    def asked(self) -> list[str]:
        """Who may answer."""
        later = () if self.escalated_at is None else self.terms.escalate_to
        return list(dict.fromkeys([*self.terms.approvers, *later]))

    @property
    def in_favour(self) -> list[str]:
        return [answer.by for answer in self.answers if answer.choice == "approve" and answer.by]

    @property
    def has_its_quorum(self) -> bool:
        return len(self.in_favour) >= self.terms.quorum

    @property
    def escalates_at(self) -> int | None:
        after = self.terms.escalate_after_ms
        return None if after is None or self.escalated_at is not None else self.asked_at + after


class Awaited(Record):
    """Leads from an approver to an open approval of another user."""

    approval_id: str
    request_id: str


# Of the step's user, or of the tenant once that user is erased. Grouped by request id.
APPROVAL_RECORDS = Table("approval_record", Approval)
AWAITED = Table("approval_awaited", Awaited)  # of the step's user, grouped by approver


def begin(ctx: HandlerContext, waiter: Waiter, terms: Terms, request_id: str) -> Approval:
    timeout, guard = terms.timeout_ms, terms.rule.key if terms.rule else ""
    approval = Approval(
        id=f"{ctx.stamp:014}{derive(ctx.owner, request_id, guard)[:12]}",
        request_id=request_id,
        event_id=waiter.event_id,
        uow_id=waiter.uow_id,
        step_id=waiter.step_id,
        step_name=waiter.name,
        terms=replace(terms, shown={}),
        asked_at=ctx.stamp,
        closes_at=ctx.stamp + timeout if timeout else ctx.after_days(ctx.policy.question_days),
        agent_id=waiter.agent_id,
        role_id=waiter.role_id,
        actor_id=waiter.actor_id,
    )
    return ctx.put(APPROVAL_RECORDS, approval, *approval.place)


def await_answers(ctx: HandlerContext, approval: Approval) -> None:
    for person in _others(ctx, approval):
        row = Awaited(approval_id=approval.id, request_id=approval.request_id)
        ctx.put(AWAITED, row, approval.id, person)


def end(ctx: HandlerContext, approval: Approval, outcome: Outcome) -> None:
    """`approval` is being edited."""
    approval.outcome, approval.closed_at = outcome, ctx.stamp
    approval.due = ctx.after_days(ctx.policy.approval_record_days)


def close(ctx: HandlerContext, approval: Approval, outcome: Outcome) -> None:
    """`end`, for one that awaited answers."""
    for person in _others(ctx, approval):
        ctx.drop(AWAITED, approval.id, person)
    end(ctx, approval, outcome)


def decided_by(view: View, places: list[Place]) -> list[str]:
    """In the order of their answers, so whoever rejected is last, even after approving."""
    if not places:  # a question that version 0.1 raised has no record
        return [view.owner]
    answers = (a for approval in view.get_many(APPROVAL_RECORDS, places) for a in approval.answers)
    choices = {answer.by: answer.choice for answer in answers if answer.by}
    return sorted(choices, key=lambda person: choices[person] == "reject")


def forget(ctx: HandlerContext, approval: Approval) -> None:
    ctx.delete(APPROVAL_RECORDS, *approval.place)


def _others(view: View, approval: Approval) -> list[str]:
    return [person for person in approval.asked if person != view.owner]
