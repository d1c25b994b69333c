"""Quarantines a pattern that led to a toxic failure, with all that was learned from it.

Lineage carries a quarantine down a role, and on to the other roles that learned from it. It lasts
until an admin releases the pattern, or until the pattern is purged by time.
"""

from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES
from habitus.memory.guidance.messages import PathStanding
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.roles import backlog, heirs, lessons, notices, outcomes, pages, quarantine
from habitus.memory.roles.backlog import BACKLOG, JOBS
from habitus.memory.roles.messages import (
    Disinherited,
    Flag,
    Inherited,
    MarkEntries,
    NextRolePage,
    ParentQuarantined,
    ParentReleased,
    PurgeMore,
    RulePromoted,
    RuleStanding,
    RuleWithdrawn,
)
from habitus.memory.roles.notices import NOTICES, WARNED
from habitus.memory.roles.ranking import LEAVES, RANKINGS
from habitus.memory.roles.records import (
    ARCHIVE,
    CHECKOUTS,
    CHILDREN,
    ENTRIES,
    HEIRS,
    HOLDERS,
    PATTERNS,
    RELIANCES,
)
from habitus.memory.roles.signals import KeyContested, LearnedFromToxic, ToxicUowTraced
from habitus.memory.uows import UOWS
from habitus.schemas.outputs import MemoryChanged, Notification
from habitus.schemas.roles import MemoryQuarantined, MemoryReleased, ResultFlagged

AGENT = Agent(
    name="propagate_toxicity",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(ToxicUowTraced, quarantine.follow_toxic_uow),
        on(LearnedFromToxic, quarantine.follow_toxic_parents),
        on(ResultFlagged, lessons.flag_result),
        on(Flag, outcomes.take_flag),
        on(MemoryQuarantined, quarantine.quarantine_by_hand),
        on(NextRolePage, pages.go_on),
        when_due(BACKLOG, backlog.revive),
        when_due(NOTICES, notices.send),
        when_due(WARNED, notices.forget_warned),
        on(MarkEntries, quarantine.mark_next_page),
        on(Inherited, heirs.answer_heir),
        on(Disinherited, heirs.forget_heir),
        on(ParentQuarantined, heirs.follow_parent),
        on(MemoryReleased, quarantine.release),
        on(ParentReleased, quarantine.release_below),
        when_due(PATTERNS, quarantine.purge),
        on(PurgeMore, quarantine.purge_next_page),
    ),
    reads=(CHECKOUTS, HORIZON, RELIANCES, TOMBSTONES),
    writes=(
        ARCHIVE,
        BACKLOG,
        CHILDREN,
        ENTRIES,
        HEIRS,
        HOLDERS,
        JOBS,
        LEAVES,
        NOTICES,
        PATTERNS,
        RANKINGS,
        UOWS,
        WARNED,
    ),
    emits=(MemoryChanged, Notification),
    sends=(
        Disinherited,
        Flag,
        NextRolePage,
        ParentQuarantined,
        ParentReleased,
        PathStanding,
        RulePromoted,
        RuleStanding,
        RuleWithdrawn,
    ),
    announces=(KeyContested, ToxicUowTraced),
)
