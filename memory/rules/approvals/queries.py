"""Reading approvals: what waits for a person, and the record."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from habitus.memory.kernel.context import Reader
from habitus.memory.kernel.tables import encode
from habitus.memory.rules.approvals.records import (
    APPROVAL_RECORDS,
    AWAITED,
    Approval,
    Awaited,
    Outcome,
)
from habitus.memory.rules.approvals.terms import CitedRule
from habitus.memory.rules.questions import QUESTIONS, Question
from habitus.memory.rules.records import show_time
from habitus.schemas.envelope import Json

_Row = tuple[str, Approval]  # with the step's user
_ABOVE_EVERY_ID, _LONGEST_PAGE = "~", 2000


@dataclass(frozen=True)
class ApprovalFilter:
    """`person` was asked, and `text` is in a name, an id or a comment. Both ignore letter case.

    `before` is the id of the last record of the page before. `seen_by` leaves what that user may
    see: the records of their own steps, and an approver's part of those that asked them.
    """

    user_id: str | None = None
    person: str | None = None
    rule_id: str | None = None
    outcome: Outcome | None = None
    text: str | None = None
    since: int | None = None
    until: int | None = None
    before: str | None = None
    seen_by: str | None = None

    def keeps(self, user_id: str, approval: Approval) -> bool:
        rule, asked = approval.terms.rule, approval.asked
        return (
            self.user_id in (None, user_id)
            and self.seen_by in (None, user_id, *asked)
            and (self.person is None or self.person.casefold() in map(str.casefold, asked))
            and self.rule_id in (None, rule and rule.id)
            and self.outcome in (None, approval.outcome)
            and (self.since is None or approval.asked_at >= self.since)
            and (self.until is None or approval.asked_at < self.until)
            and (self.text is None or self.text.casefold() in self._prose(user_id, approval))
        )

    def shows_all_of(self, user_id: str) -> bool:
        return self.seen_by in (None, user_id)

    def _prose(self, user_id: str, approval: Approval) -> str:
        """Only what is shown, or a search would give the rest away letter by letter."""
        rule = approval.terms.rule
        parts = [user_id, approval.request_id, approval.step_name, *approval.asked]
        parts += [approval.uow_id] if self.shows_all_of(user_id) else []
        parts += [rule.id, rule.name or ""] if rule else []
        parts += [answer.comment or "" for answer in approval.answers]
        return "\n".join(parts).casefold()


def list_approvals(
    reader: Reader, wanted: ApprovalFilter, *, limit: int | None = None, offset: int = 0
) -> list[Json]:
    """Newest first."""
    page = _LONGEST_PAGE if limit is None else min(max(offset + limit, 1), _LONGEST_PAGE)
    kept = (row for row in _candidates(reader, wanted, page) if wanted.keeps(*row))
    return [
        (show_approval if wanted.shows_all_of(user_id) else show_to_approver)(user_id, approval)
        for user_id, approval in islice(islice(kept, offset, None), limit)
    ]


def _candidates(reader: Reader, wanted: ApprovalFilter, page: int) -> Iterator[_Row]:
    viewer = wanted.seen_by
    if viewer is None or wanted.user_id == viewer:
        return _newest_first(reader, wanted, page, wanted.user_id)
    naming = _newest_first(reader, wanted, page, wanted.user_id, viewer)
    others = (row for row in naming if row[0] != viewer)
    own = _newest_first(reader, wanted, page, viewer) if wanted.user_id is None else ()
    return heapq.merge(own, others, key=lambda row: row[1].id, reverse=True)


def _newest_first(
    reader: Reader, wanted: ApprovalFilter, page: int, owner: str | None, name: str | None = None
) -> Iterator[_Row]:
    """The store passes over the rows that cannot fit. An id begins with its time."""
    texts = (name, wanted.rule_id, wanted.outcome != "open" and wanted.outcome)
    holding = {encode(text).decode(): True for text in texts if text}
    if wanted.outcome == "open":  # a default is not stored
        holding['"outcome":"'] = False
    folded = (wanted.text or wanted.person or "").casefold()
    if encode(folded).decode() != f'"{folded}"':  # JSON has another spelling of it
        folded = ""
    first = "" if wanted.since is None else f"{wanted.since:014}"
    before = _ABOVE_EVERY_ID if wanted.until is None else f"{wanted.until:014}"
    before = min(before, wanted.before or before)
    while True:
        rows = reader.rows_downward(
            APPROVAL_RECORDS, first, before, owner=owner, holding=holding, folded=folded, limit=page
        )
        yield from rows
        if len(rows) < page:
            return
        before, page = rows[-1][1].id, min(page * 4, _LONGEST_PAGE)


def approval_asked_by(reader: Reader, user_id: str, request_id: str) -> Approval | None:
    """The one that raised this question, open or closed.

    A later guard that its answers satisfied has the same request id, and closed as it began.
    """
    found = reader.view(user_id).scan(APPROVAL_RECORDS, request_id)
    asking = (approval for approval in found if not approval.approved_by_rule)
    return min(asking, key=lambda one: (one.closed_at == one.asked_at, one.id), default=None)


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
        "undecided": approval.terms.undecided,
        "answers": show_answers(approval),
        "outcome": approval.outcome,
        "step_ended": approval.step_ended,
        "asked_at": show_time(approval.asked_at),
        "escalated_at": show_time(approval.escalated_at),
        "closes_at": show_time(approval.closes_at),
        "closed_at": show_time(approval.closed_at),
    }


def show_answers(approval: Approval) -> list[Json]:
    return [
        {
            "decided_by": answer.by or None,
            "choice": answer.choice,
            "time": show_time(answer.at),
            "comment": answer.comment,
            "relayed_by": answer.relayed_by,
        }
        for answer in approval.answers
    ]


def _cited(rule: CitedRule | None) -> Json | None:
    names = ("id", "name", "version", "scope", "role_id", "enforced")
    return None if rule is None else {name: getattr(rule, name) for name in names}


def inbox(reader: Reader, person: str, *, limit: int | None = None, offset: int = 0) -> list[Json]:
    """The open approvals that this person may answer, or has approved, oldest first."""
    rows = sorted(_open_to(reader, person), key=lambda row: row[1].id)[offset:][:limit]
    places = [reader.view(owner).address(QUESTIONS, one.request_id) for owner, one in rows]
    reader.view(person).state.prefetch(places)
    return [
        show_to_approver(owner, approval) | {"title": question.title, "shown": question.shown or {}}
        for owner, approval in rows
        if (question := reader.view(owner).get(QUESTIONS, approval.request_id))
    ]


def _open_to(reader: Reader, person: str) -> Iterator[_Row]:
    leads: list[tuple[str, Awaited | Question]] = [*reader.rows(AWAITED, group=person)]
    leads += reader.rows(QUESTIONS, owner=person)
    places = [
        (owner, reader.view(owner).address(APPROVAL_RECORDS, lead.approval_id, lead.request_id))
        for owner, lead in leads
        if lead.approval_id
    ]
    state = reader.view(person).state
    state.prefetch([place for _, place in places])
    for owner, place in places:
        approval: Approval | None = state.get(place)
        if approval is not None and person in approval.asked:
            yield owner, approval
