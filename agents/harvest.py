"""Puts what an actor did well into that actor's playbook.

When a UOW ends, its user's lane sends the outcome to each role that took part. The role stores the
lessons of a success, and counts a failure against all that the UOW relied on.
"""

from collections.abc import Sequence

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.prefetch import ReadSet, before_message
from habitus.memory.kernel.tables import compound
from habitus.memory.roles import harvest, lessons, outcomes
from habitus.memory.roles.messages import (
    Disinherited,
    Inherited,
    Outcome,
    RuleDropped,
    RuleHeld,
    RulePromoted,
    RuleUsed,
    RuleWithdrawn,
)
from habitus.memory.roles.records import (
    ARCHIVE,
    BLUEPRINT,
    CHECKOUTS,
    CHILDREN,
    ENTRIES,
    HOLDERS,
    PATTERNS,
    RELIANCES,
)
from habitus.memory.roles.signals import (
    KeyContested,
    LearnedFromToxic,
    PatternSupported,
    ToxicUowTraced,
)
from habitus.memory.uows import PATH_PIECES, UowEnded
from habitus.schemas.outputs import MemoryChanged, Notification


def _prefetch_outcomes(reads: ReadSet, batch: Sequence[tuple[Envelope, Outcome]]) -> None:
    for envelope, outcome in batch:
        role = envelope.tenant, envelope.owner
        reads.row(CHECKOUTS, *role, compound(outcome.user_id, outcome.uow_id))
        named = [(outcome.actor_id, key) for key in outcome.used]
        named += [(trace.actor_id, trace.key) for trace in outcome.relied_on]
        named += [(lesson.actor_id, lesson.key) for lesson in outcome.lessons]
        for actor_id, key in named:
            _prefetch_key(reads, role, actor_id, key)


def _prefetch_rules(reads: ReadSet, batch: Sequence[tuple[Envelope, RuleUsed]]) -> None:
    for envelope, used in batch:
        _prefetch_key(reads, (envelope.tenant, envelope.owner), used.actor_id, used.key)


def _prefetch_key(reads: ReadSet, role: tuple[str, str], actor_id: str, key: str) -> None:
    reads.group(PATTERNS, *role, key)
    reads.row(ENTRIES, *role, key, actor_id)
    reads.row(ENTRIES, *role, key, BLUEPRINT)


AGENT = Agent(
    name="harvest",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(UowEnded, lessons.report_outcome),
        on(Outcome, outcomes.take_outcome),
        when_due(RELIANCES, outcomes.forget_reliance),
        on(RuleHeld, harvest.hold_rule),
        on(RuleDropped, harvest.drop_rule),
        on(RuleUsed, harvest.access_rule),
    ),
    reads=(PATH_PIECES,),
    writes=(ARCHIVE, CHECKOUTS, CHILDREN, ENTRIES, HOLDERS, PATTERNS, RELIANCES),
    emits=(MemoryChanged, Notification),
    sends=(Disinherited, Inherited, Outcome, RulePromoted, RuleWithdrawn),
    announces=(KeyContested, LearnedFromToxic, PatternSupported, ToxicUowTraced),
    prefetch=(
        before_message(Outcome, _prefetch_outcomes),
        before_message(RuleHeld, _prefetch_rules),
        before_message(RuleUsed, _prefetch_rules),
    ),
)
