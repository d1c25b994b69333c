"""The handlers of playbooks. Searching and learning run outside the stream, and are not here."""

from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import Wire, on, when_due
from habitus.memory.playbooks import conversations, merging, versions
from habitus.memory.playbooks.records import RECALLS
from habitus.schemas import conversations as events


def _announce_digest(turn: Turn, event: events.DayDigested) -> None:
    highlights = [highlight.model_dump() for highlight in event.highlights]
    turn.emit(events.DailyDigest, user_id=turn.owner, date=event.date, highlights=highlights)


WIRING: list[Wire] = [
    on(events.ConversationTurn, conversations.remember),
    on(events.RecallServed, conversations.log_recall),
    on(events.RecallFeedback, conversations.take_feedback),
    when_due(RECALLS, conversations.expire),
    on(events.PlaybookEvolved, versions.adopt),
    on(events.PlaybookRolledBack, versions.roll_back),
    on(events.BulletDeleted, versions.delete_bullet),
    on(events.MemoriesCompressed, merging.compress),
    on(events.DayDigested, _announce_digest),
]
