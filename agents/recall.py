"""Stores a user's conversations with their index, the log of recalls, and the recall playbook.

Searching, embedding and the nightly jobs run outside the core, and send their results as events.
"""

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import before
from habitus.memory.recall import backlog, conversations, index, vectors, versions
from habitus.memory.recall.backlog import ALLOWANCE, INDEX_BACKLOG, IndexBacklog
from habitus.memory.recall.index import ENTRIES, TOTALS
from habitus.memory.recall.postings import BLOCKS, HEADS
from habitus.memory.recall.records import (
    LAST_RUN,
    MEMORIES,
    PLACES,
    PROFILES,
    RECALLS,
    SLOTS,
    VERSIONS,
)
from habitus.memory.recall.vectors import CELLS, SPACES, VECTORS
from habitus.schemas.recall import (
    BulletDeleted,
    CompressionApplied,
    ConversationTurn,
    DailyDigest,
    DayDigested,
    MemoriesCompressed,
    MemoriesEmbedded,
    MemoriesIndexed,
    PlaybookChanged,
    PlaybookEvolved,
    PlaybookRolledBack,
    RecallFeedback,
    RecallServed,
    VectorsDropped,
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
        on(IndexBacklog, backlog.index_backlog),
        when_due(ALLOWANCE, backlog.expire),
        on(MemoriesIndexed, index.index_page),
        on(MemoriesEmbedded, vectors.store_vectors),
        on(VectorsDropped, vectors.drop_page),
        on(DayDigested, conversations.publish_digest),
        on(PlaybookEvolved, versions.adopt),
        on(PlaybookRolledBack, versions.roll_back),
        on(BulletDeleted, versions.delete_bullet),
    ),
    writes=(
        *(LAST_RUN, MEMORIES, PLACES, PROFILES, RECALLS, SLOTS, VERSIONS),
        *(ALLOWANCE, INDEX_BACKLOG, BLOCKS, ENTRIES, HEADS, TOTALS),
        *(CELLS, SPACES, VECTORS),
    ),
    sends=(IndexBacklog,),
    prefetch=(before(ConversationTurn, index.prefetch_turns),),
    emits=(CompressionApplied, DailyDigest, PlaybookChanged),
)
