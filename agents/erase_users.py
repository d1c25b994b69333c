"""Erases a person: first their own rows, and then every trace of them on every lane.

A tombstone stays, so that an event from before the erasure cannot bring them back.
"""

from habitus.memory.erasure import approvers, own_rows, tombstones, traces
from habitus.memory.erasure.messages import ApprovalKept, EraseRows, EraseTraces, PlantTombstone
from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES
from habitus.memory.fleet.messages import CallsEnded, RequestWithdrawn
from habitus.memory.fleet.rates import RESERVED
from habitus.memory.guidance.records import EXAMPLE_PAGES, FINDINGS, WORKFLOWS
from habitus.memory.kernel.agent import EVERY_USER_TABLE, Agent, on
from habitus.memory.kernel.messages import CLOCK, Backdated
from habitus.memory.procedures.catalogue import BALLOTS, LISTINGS
from habitus.memory.recall.backlog import INDEX_BACKLOG
from habitus.memory.roles.backlog import BACKLOG
from habitus.memory.roles.messages import Disinherited, RulePromoted, RuleWithdrawn
from habitus.memory.roles.notices import NOTICES
from habitus.memory.roles.ranking import LEAVES, RANKINGS
from habitus.memory.roles.records import (
    ARCHIVE,
    CHECKOUTS,
    CHILDREN,
    ENTRIES,
    HOLDERS,
    PATTERNS,
    RELIANCES,
)
from habitus.memory.roles.scratch import SCRATCH
from habitus.memory.roles.signals import KeyContested
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.records import RULES, SEQUENCE, SHARED_RULES, VERSIONS
from habitus.memory.rules.stats import RULE_COUNTS, STATS
from habitus.memory.rules.teaching import TEACHERS
from habitus.memory.rules.waiters import WAITERS
from habitus.memory.traces.records import TRACE_PIECES, TRACES
from habitus.memory.uows import PATH_PIECES, UOWS
from habitus.schemas.erasure import UserErased
from habitus.schemas.outputs import MemoryChanged, Notification, RuleChanged, RuleCommand

AGENT = Agent(
    name="erase_users",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(UserErased, own_rows.begin),
        on(EraseRows, own_rows.erase_page),
        on(PlantTombstone, traces.store_tombstone),
        on(EraseTraces, traces.search_page),
        on(ApprovalKept, approvers.keep),
        on(Backdated, tombstones.refuse_if_erased),
    ),
    reads=(BACKLOG, RULE_COUNTS, STATS),
    writes=(
        APPROVAL_RECORDS,
        ARCHIVE,
        AWAITED,
        BALLOTS,
        CHECKOUTS,
        CHILDREN,
        CLOCK,
        ENTRIES,
        EVERY_USER_TABLE,
        EXAMPLE_PAGES,
        FINDINGS,
        HOLDERS,
        HORIZON,
        INDEX_BACKLOG,
        LEAVES,
        LISTINGS,
        NOTICES,
        PATH_PIECES,
        PATTERNS,
        RANKINGS,
        RELIANCES,
        RESERVED,
        RULES,
        SCRATCH,
        SEQUENCE,
        SHARED_RULES,
        TEACHERS,
        TOMBSTONES,
        TRACES,
        TRACE_PIECES,
        UOWS,
        VERSIONS,
        WAITERS,
        WORKFLOWS,
    ),
    emits=(MemoryChanged, Notification, RuleChanged, RuleCommand),
    sends=(
        ApprovalKept,
        CallsEnded,
        Disinherited,
        EraseRows,
        EraseTraces,
        PlantTombstone,
        RequestWithdrawn,
        RulePromoted,
        RuleWithdrawn,
    ),
    announces=(KeyContested, RuleRevised, SharedRuleRevised),
)
