"""What the inbox shows of a question, and to whom. `person` is None for everyone's inbox."""

from dataclasses import dataclass

from habitus.memory import ordered
from habitus.memory.kernel.context import Reader
from habitus.memory.rules.approvals import queries, votes
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED, Approval
from habitus.memory.rules.questions import QUESTIONS, Question, approval_of, show_question
from habitus.memory.rules.records import show_time
from habitus.memory.rules.waiters import WAITERS
from habitus.schemas.access import Principal
from habitus.schemas.envelope import Json


@dataclass(frozen=True, slots=True)
class Asked:
    """A question of `user_id`. Of a closed one, only an approval's record is left."""

    user_id: str
    request_id: str
    question: Question | None
    approval: Approval | None

    @property
    def people(self) -> list[str]:
        """Who may answer."""
        return self.approval.asked if self.approval else [self.user_id]

    def needs(self, person: str | None) -> bool:
        in_favour = self.approval.in_favour if self.approval else []
        return person is None or (person in self.people and person not in in_favour)


def open_questions(reader: Reader, person: str | None) -> list[Asked]:
    """The person's own, and those that they were asked. Those that need them come first."""
    rows = reader.rows(QUESTIONS, owner=person)
    awaited = reader.rows(AWAITED, group=person) if person else []
    awaited.sort(key=lambda row: row[1].approval_id)
    state = reader.view("").state
    places = [(user, reader.view(user).address(QUESTIONS, one.request_id)) for user, one in awaited]
    state.prefetch([place for _, place in places])
    rows += [(user, question) for user, place in places if (question := state.get(place))]
    state.prefetch(
        [
            reader.view(user).address(APPROVAL_RECORDS, q.approval_id, q.request_id)
            for user, q in rows
            if q.approval_id
        ]
    )
    found = [Asked(user, q.request_id, q, approval_of(reader.view(user), q)) for user, q in rows]
    return sorted(found, key=lambda one: (not one.needs(person), _asked_at(one)))


def _asked_at(one: Asked) -> int:
    asked = one.approval or one.question
    return asked.asked_at if asked else 0


def closed_approval(
    reader: Reader, person: str | None, user_id: str, request_id: str
) -> Asked | None:
    approval = queries.approval_asked_by(reader, user_id, request_id)
    if approval is None or person not in (None, user_id, *approval.asked):
        return None
    return Asked(user_id, request_id, None, approval)


def count_needing(reader: Reader, person: str | None) -> int:
    if person is None:
        return sum(reader.counts(QUESTIONS).values())
    return sum(one.needs(person) for one in open_questions(reader, person))


def show_card(reader: Reader, who: Principal, asked: Asked) -> Json:
    """`run` is for the step's user and for admins. An approver gets nothing of it."""
    user_id, question, approval = asked.user_id, asked.question, asked.approval
    is_admin = who.scope == "admin"
    card: Json = {
        "user_id": user_id,
        "request_id": asked.request_id,
        "is_open": question is not None,
        "approval": approval and queries.show_to_approver(user_id, approval),
        "in_favour": approval.in_favour if approval else [],
        "answers_as": [one for one in asked.people if is_admin or one == who.user_id],
        "may_remember": approval is None or votes.may_be_remembered(user_id, approval),
        "run": None,
    }
    if question is None:
        return card
    public = show_question(question)
    card |= {name: public[name] for name in ("title", "field", "options")}
    card |= {
        "shown": question.shown or {},
        "asked_at": show_time(_asked_at(asked)),
        "closes_at": show_time(approval.closes_at if approval else question.due),
    }
    if is_admin or who.user_id == user_id:
        card["run"] = {
            "uow_id": question.uow_id,
            "agent_id": question.agent_id,
            "bound_by": question.bound_by,
            "bound_value": question.bound_value,
            "waiting_steps": ordered.count(reader.view(user_id), WAITERS, question.queue),
        }
    return card
