"""Puts what an actor did well into that actor's playbook.

When a UOW ends, its user's lane sends the outcome to each role that took part. The role stores the
lessons of a success, and counts a failure against all that the UOW relied on.
"""

from collections.abc import Sequence

from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES
from habitus.memory.guidance.messages import PathStanding
from habitus.memory.guidance.records import QUARANTINED_PATHS
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.prefetch import Prefetch, ReadSet, before_message
from habitus.memory.kernel.tables import compound
from habitus.memory.roles import harvest, lessons, outcomes, reliance
from habitus.memory.roles.backlog import BACKLOG
from habitus.memory.roles.messages import (
    Disinherited,
    Flag,
    Inherited,
    Outcome,
    RuleDropped,
    RuleHeld,
    RulePromoted,
    RuleStanding,
    RuleUsed,
    RuleWithdrawn,
)
from habitus.memory.roles.notices import NOTICES
from habitus.memory.roles.outcomes import next_lessons
from habitus.memory.roles.ranking import LEAVES, RANKINGS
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
from habitus.schemas.outputs import MemoryChanged


def _prefetch_outcomes(reads: ReadSet, batch: Sequence[tuple[Envelope, Outcome]]) -> None:
    """Runs teach much the same, so the rows are told apart before their addresses are made."""
    wanted: set[tuple[str, str, str, str, str]] = set()
    policy = reads.view("", "").policy
    for envelope, outcome in batch:
        tenant, role_id = envelope.tenant, envelope.owner
        if outcome.checked_out or outcome.used:
            reads.row(CHECKOUTS, tenant, role_id, compound(outcome.user_id, outcome.uow_id))
        for key in outcome.used:
            wanted.add((tenant, role_id, outcome.actor_id, key, ""))
        for one in outcome.relied_on or next_lessons(policy, outcome):
            wanted.add((tenant, role_id, one.actor_id, one.key, one.digest))
    _prefetch_keys(reads, wanted)


def _prefetch_held(reads: ReadSet, batch: Sequence[tuple[Envelope, Outcome]]) -> None:
    """The patterns of the keys that a run used, and of the entries that its lessons replace."""
    for envelope, outcome in batch:
        if outcome.used or len(outcome.lessons) > 1:
            view = reads.view(envelope.tenant, envelope.owner)
            page = next_lessons(view.policy, outcome)
            places = [(key, one) for key in outcome.used for one in (outcome.actor_id, BLUEPRINT)]
            for entry in view.get_many(ENTRIES, places + [(one.key, one.actor_id) for one in page]):
                reads.row(PATTERNS, view.tenant, view.owner, entry.digest, entry.key)


def _prefetch_rules(reads: ReadSet, batch: Sequence[tuple[Envelope, RuleUsed]]) -> None:
    for envelope, used in batch:
        reads.group(PATTERNS, envelope.tenant, envelope.owner, used.key)  # one for each action
    _prefetch_keys(reads, {(e.tenant, e.owner, used.actor_id, used.key, "") for e, used in batch})


def _prefetch_keys(reads: ReadSet, wanted: set[tuple[str, str, str, str, str]]) -> None:
    """Each is a tenant, a role, an actor, a key, and a digest if that is known."""
    for tenant, role_id, actor_id, key, _ in wanted:
        reads.row(ENTRIES, tenant, role_id, key, actor_id)
        reads.row(RANKINGS, tenant, role_id, "", actor_id)
    for tenant, role_id, key, digest in {(*one[:2], *one[3:]) for one in wanted}:
        reads.row(ENTRIES, tenant, role_id, key, BLUEPRINT)
        if digest:
            reads.row(PATTERNS, tenant, role_id, digest, key)
    for tenant, role_id in {one[:2] for one in wanted}:
        reads.row(BACKLOG, tenant, role_id)
        reads.row(RANKINGS, tenant, role_id, "", BLUEPRINT)


AGENT = Agent(
    name="harvest",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(UowEnded, lessons.report_outcome),
        on(Outcome, outcomes.take_outcome),
        when_due(RELIANCES, reliance.forget_use),
        on(RuleHeld, harvest.hold_rule),
        on(RuleDropped, harvest.drop_rule),
        on(RuleUsed, harvest.access_rule),
    ),
    reads=(BACKLOG, HORIZON, PATH_PIECES, QUARANTINED_PATHS, TOMBSTONES),
    writes=(
        ARCHIVE,
        CHECKOUTS,
        CHILDREN,
        ENTRIES,
        HOLDERS,
        LEAVES,
        NOTICES,
        PATTERNS,
        RANKINGS,
        RELIANCES,
    ),
    emits=(MemoryChanged,),
    sends=(
        Disinherited,
        Flag,
        Inherited,
        Outcome,
        PathStanding,
        RulePromoted,
        RuleStanding,
        RuleWithdrawn,
    ),
    announces=(KeyContested, LearnedFromToxic, PatternSupported, ToxicUowTraced),
    prefetch=(
        before_message(Outcome, _prefetch_outcomes),
        Prefetch(Outcome, _prefetch_held, second_round=True),
        before_message(RuleHeld, _prefetch_rules),
        before_message(RuleUsed, _prefetch_rules),
    ),
)
