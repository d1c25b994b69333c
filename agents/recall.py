"""Stores a user's conversations, the log of recalls, and each version of the recall playbook.

Searching and the nightly jobs run outside the core, and send their results here as events.
"""

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.recall import conversations, versions
from habitus.memory.recall.records import (
    LAST_RUN,
    MEMORIES,
    PLACES,
    PROFILES,
    RECALLS,
    SLOTS,
    VERSIONS,
)
from habitus.schemas.recall import (
    BulletDeleted,
    CompressionApplied,
    ConversationTurn,
    DailyDigest,
    DayDigested,
    MemoriesCompressed,
    PlaybookChanged,
    PlaybookEvolved,
    PlaybookRolledBack,
    RecallFeedback,
    RecallServed,
)

AGENT = Agent(
    name="recall",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(ConversationTurn, conversations.remember),
        on(RecallServed, conversations.log_recall),
        on(RecallFeedback, conversations.take_feedback),
        when_due(RECALLS, conversations.expire),
        on(MemoriesCompressed, conversations.compress),
        on(DayDigested, conversations.publish_digest),
        on(PlaybookEvolved, versions.adopt),
        on(PlaybookRolledBack, versions.roll_back),
        on(BulletDeleted, versions.delete_bullet),
    ),
    writes=(LAST_RUN, MEMORIES, PLACES, PROFILES, RECALLS, SLOTS, VERSIONS),
    emits=(CompressionApplied, DailyDigest, PlaybookChanged),
)
