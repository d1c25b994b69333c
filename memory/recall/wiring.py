"""The handlers of playbooks. Searching and learning run outside the stream, and are not here."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.wiring import Wire, on, when_due
from habitus.memory.recall import conversations, versions
from habitus.memory.recall.records import RECALLS
from habitus.schemas import recall as events


def _announce_digest(ctx: HandlerContext, event: events.DayDigested) -> None:
    highlights = [highlight.model_dump() for highlight in event.highlights]
    ctx.emit(events.DailyDigest, user_id=ctx.owner, date=event.date, highlights=highlights)


WIRING: list[Wire] = [
    on(events.ConversationTurn, conversations.remember),
    on(events.RecallServed, conversations.log_recall),
    on(events.RecallFeedback, conversations.take_feedback),
    when_due(RECALLS, conversations.expire),
    on(events.PlaybookEvolved, versions.adopt),
    on(events.PlaybookRolledBack, versions.roll_back),
    on(events.BulletDeleted, versions.delete_bullet),
    on(events.MemoriesCompressed, conversations.compress),
    on(events.DayDigested, _announce_digest),
]
