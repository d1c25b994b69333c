"""Answering a question, and saying what became of the answer."""

from dataclasses import dataclass
from typing import Any, Literal

from habitus.memory.rules.approvals.queries import approval_asked_by, show_to_approver
from habitus.memory.rules.approvals.records import Approval, Outcome
from habitus.memory.rules.approvals.wording import listing
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import clean_text
from habitus.schemas.times import format_time
from habitus.service import rules
from habitus.service.access.events import id_text
from habitus.service.session import Session

# `repeated`: this person had approved already. `late`: it was closed, so the answer did not count.
Result = Literal["counted", "approved", "rejected", "repeated", "late", "answered"]
_ENDINGS: dict[Outcome, str] = {
    "timed_out": "timed out",
    "withdrawn": "was withdrawn, as its step no longer waited,",
    "bypassed": "was closed, as its step was reported to have run,",
}


@dataclass(frozen=True, slots=True)
class Answered:
    """`approval` is the record as an approver sees it. A question of another kind has none."""

    result: Result
    message: str
    outputs: list[Json]
    approval: Json | None = None
    still_needed: int = 0

    def show(self) -> Json:
        names = ("result", "message", "still_needed", "approval", "outputs")
        return {name: getattr(self, name) for name in names}


async def answer(session: Session, user_id: str, request_id: str, **fields: Any) -> Answered:
    """`fields` are the others of `decision-made`. `user_id` is the user of the step.

    Only someone who was asked is told that their answer is `late`: for others it raises `Refusal`.
    """

    async def record() -> Approval | None:
        return await session.read(lambda r: approval_asked_by(r, user_id, clean_text(request_id)))

    person = clean_text(id_text(fields.get("decided_by")) or session.who.user_id or user_id)
    before = await record()
    try:
        outputs = await rules.answer(session, user_id, request_id, **fields)
    except Refusal as refusal:
        after = await record() if refusal.reason == "unknown_request" else None
        if after is None or person not in (user_id, *after.asked):
            raise
        return Answered("late", _too_late(after, person), [], show_to_approver(user_id, after))
    if (after := await record()) is None:
        return Answered("answered", "Your answer is taken.", outputs)
    result, message = _what_became_of(person, before, after)
    comment, kept = fields.get("comment"), [a.comment for a in after.answers if a.by == person]
    if result == "repeated" and comment and clean_text(str(comment)) not in kept:
        message += " This comment was not kept."
    return Answered(result, message, outputs, show_to_approver(user_id, after), _needed(after))


def _what_became_of(person: str, before: Approval | None, after: Approval) -> tuple[Result, str]:
    """Others may have answered since, and the message says how it stands now."""
    had_approved = before is not None and person in before.in_favour
    # An answer after its time closes a question, if no tick has yet.
    if after.outcome == "timed_out" and (had_approved or person not in after.in_favour):
        return "late", _too_late(after, person)
    if after.outcome == "rejected" and after.answers[-1].by == person:
        return "rejected", "You rejected it, so the step will not run."
    needed = _needed(after)
    if after.outcome == "open":
        standing = f"It is waiting for {needed} more {'approval' if needed == 1 else 'approvals'}."
    else:
        standing = f"It {_ending(after, person)}."
    if had_approved:
        return "repeated", f"You had already approved, and that counts once. {standing}"
    result: Result = "approved" if after.outcome == "approved" else "counted"
    return result, f"Your approval is counted. {standing}"


def _too_late(approval: Approval, person: str) -> str:
    if approval.outcome == "open":  # its UOW has ended, and has yet to be cleared
        return "This answer came too late: the step no longer waits."
    return f"This answer came too late: it {_ending(approval, person)}."


def _needed(approval: Approval) -> int:
    return approval.terms.quorum - len(approval.in_favour) if approval.outcome == "open" else 0


def _ending(approval: Approval, person: str) -> str:
    assert approval.closed_at is not None
    if (how := _ENDINGS.get(approval.outcome)) is None:
        closing = approval.answers if approval.outcome == "approved" else approval.answers[-1:]
        names = listing(["you" if a.by == person else a.by or "(erased)" for a in closing])
        how = f"was {approval.outcome} by {names}"
    return f"{how} at {format_time(approval.closed_at)}"
