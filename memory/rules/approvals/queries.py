"""Reading approvals: what waits for a person, and the record."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from habitus.memory.kernel.context import Reader
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED, Approval, Outcome
from habitus.memory.rules.approvals.terms import CitedRule
from habitus.memory.rules.questions import QUESTIONS, Question, approval_of
from habitus.memory.rules.records import show_time
from habitus.schemas.envelope import Json


@dataclass(frozen=True)
class ApprovalFilter:
    """`person` was asked or has answered. `text` looks in names, ids and comments."""

    user_id: str | None = None
    person: str | None = None
    rule_id: str | None = None
    outcome: Outcome | None = None
    text: str | None = None
    since: int | None = None
    until: int | None = None

    def keeps(self, user_id: str, approval: Approval) -> bool:
        rule = approval.terms.rule
        return (
            self.user_id in (None, user_id)
            and self.person in (None, *approval.asked)
            and self.rule_id in (None, rule and rule.id)
            and self.outcome in (None, approval.outcome)
            and (self.since is None or approval.asked_at >= self.since)
            and (self.until is None or approval.asked_at < self.until)
            and (self.text is None or self.text.casefold() in _prose(user_id, approval).casefold())
        )


def _prose(user_id: str, approval: Approval) -> str:
    rule = approval.terms.rule
    parts = [user_id, approval.request_id, approval.uow_id, approval.step_name, *approval.asked]
    parts += [rule.id, rule.name or ""] if rule else []
    return "\n".join([*parts, *(answer.comment or "" for answer in approval.answers)])


def list_approvals(
    reader: Reader, wanted: ApprovalFilter, *, limit: int | None = None, offset: int = 0
) -> list[Json]:
    """Newest first."""
    kept = (row for row in _newest_first(reader, wanted) if wanted.keeps(*row))
    return [show_approval(*row) for row in islice(islice(kept, offset, None), limit)]


def _newest_first(reader: Reader, wanted: ApprovalFilter) -> Iterator[tuple[str, Approval]]:
    rows = reader.rows(APPROVAL_RECORDS, owner=wanted.user_id)
    return iter(sorted(rows, key=lambda row: row[1].id, reverse=True))


def approval_asked_by(reader: Reader, user_id: str, request_id: str) -> Approval | None:
    """The one that raised this question, open or closed."""
    found = reader.view(user_id).scan(APPROVAL_RECORDS, request_id)
    return next((approval for approval in found if not approval.approved_by_rule), None)


def show_approval(user_id: str, approval: Approval) -> Json:
    """The whole record. `user_id` is None once that user has been erased."""
    return {
        "user_id": user_id or None,
        "uow_id": approval.uow_id or None,
        "event_id": approval.event_id or None,
        "step_id": approval.step_id or None,
        "agent_id": approval.agent_id,
        "role_id": approval.role_id,
        "actor_id": approval.actor_id,
        **show_to_approver(user_id, approval),
        "approved_by_rule": _cited(approval.approved_by_rule),
        "further_starts": approval.further_starts,
    }


def show_to_approver(user_id: str, approval: Approval) -> Json:
    """Of the step's user it has only the name, which an answer has to give."""
    return {
        "id": approval.id,
        "user_id": user_id or None,
        "request_id": approval.request_id or None,
        "step_name": approval.step_name,
        "rule": _cited(approval.terms.rule),
        "approvers": approval.asked,
        "quorum": approval.terms.quorum,
        "fields": approval.terms.fields,
        "answers": [
            {
                "decided_by": answer.by or None,
                "choice": answer.choice,
                "time": show_time(answer.at),
                "comment": answer.comment,
            }
            for answer in approval.answers
        ],
        "outcome": approval.outcome,
        "asked_at": show_time(approval.asked_at),
        "escalated_at": show_time(approval.escalated_at),
        "closes_at": show_time(approval.closes_at),
        "closed_at": show_time(approval.closed_at),
    }


def _cited(rule: CitedRule | None) -> Json | None:
    names = ("id", "name", "version", "scope", "role_id", "enforced")
    return None if rule is None else {name: getattr(rule, name) for name in names}


def inbox(reader: Reader, person: str, *, limit: int | None = None, offset: int = 0) -> list[Json]:
    """The open approvals that this person may answer, or has approved, oldest first."""
    rows = sorted(_open_to(reader, person), key=lambda row: row[2].id)
    return [
        show_to_approver(user_id, approval)
        | {"title": question.title, "shown": question.shown or {}}
        for user_id, question, approval in rows[offset:][:limit]
    ]


def _open_to(reader: Reader, person: str) -> Iterator[tuple[str, Question, Approval]]:
    places = [(owner, row.request_id) for owner, row in reader.rows(AWAITED, group=person)]
    views = {owner: reader.view(owner) for owner, _ in places}
    state = reader.view(person).state
    state.prefetch([views[owner].address(QUESTIONS, request) for owner, request in places])
    questions = [(owner, q) for owner, at in places if (q := views[owner].get(QUESTIONS, at))]
    questions += reader.rows(QUESTIONS, owner=person)
    state.prefetch(
        [
            reader.view(owner).address(APPROVAL_RECORDS, q.approval_id, q.request_id)
            for owner, q in questions
            if q.approval_id
        ]
    )
    for owner, question in questions:
        approval = approval_of(reader.view(owner), question)
        if approval is not None and person in approval.asked:
            yield owner, question, approval
