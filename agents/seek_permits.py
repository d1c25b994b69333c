"""Hears from the tenant's gate on the users' lanes: of permits, and of each dependency's health.

`apply_rules` asks for a permit, and gives it back when the step reports its end.
"""

from collections.abc import Sequence

from habitus.memory.backlog import BACKLOG, JOBS
from habitus.memory.fleet import health
from habitus.memory.fleet.health import HEALTH, HealthChanged
from habitus.memory.fleet.messages import (
    CallsEnded,
    PermitDelayed,
    PermitGiven,
    PermitRefused,
    PermitWanted,
)
from habitus.memory.fleet.rates import RESERVED
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.prefetch import ReadSet, before_message
from habitus.memory.ordered import NODES
from habitus.memory.rules import permits, protection
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.protection import SUCCESSES
from habitus.memory.rules.questions import POOLS, QUESTIONS
from habitus.memory.rules.records import (
    OPT_OUTS,
    ROLE_RULES,
    RULES,
    SEQUENCE,
    SHARED_RULES,
    SWITCHES,
    VERSIONS,
)
from habitus.memory.rules.shared_counts import UNSENT_COUNTS, CountsDue
from habitus.memory.rules.slots import SLOTS
from habitus.memory.rules.starts import TWINS
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.rules.types import CACHED_OUTPUTS, EMPTYING
from habitus.memory.rules.waiters import GATE_QUEUE, INSIDE, WAITERS, StepReleased
from habitus.memory.shards import UowSharded
from habitus.memory.uows import SHARDS, UOWS, StepsCleared, UowEnded
from habitus.schemas.outputs import DecisionRequest, Notification, RuleChanged, RuleCommand
from habitus.schemas.steps import StepAbandoned


def _prefetch_waiters(
    reads: ReadSet, messages: Sequence[tuple[Envelope, PermitGiven | PermitRefused]]
) -> None:
    wanted = [(envelope.tenant, envelope.owner, answer.waiter_key) for envelope, answer in messages]
    for tenant, user_id, key in wanted:
        reads.row(WAITERS, tenant, user_id, key, GATE_QUEUE)
        reads.group(RULES, tenant, user_id)
    reads.load()
    for tenant, user_id, key in wanted:
        if waiter := reads.view(tenant, user_id).get(WAITERS, key, GATE_QUEUE):
            reads.row(UOWS, tenant, user_id, waiter.uow_id)


AGENT = Agent(
    name="seek_permits",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(PermitGiven, permits.take),
        on(PermitRefused, permits.give_up),
        on(StepAbandoned, protection.note_abandoned),
        on(UowEnded, protection.settle_with_uow),
        on(StepsCleared, protection.settle_with_uow),
        on(HealthChanged, health.follow),
        when_due(WAITERS, permits.ask),
        when_due(SUCCESSES, protection.send_successes),
    ),
    reads=(
        BACKLOG,
        CACHED_OUTPUTS,
        EMPTYING,
        JOBS,
        OPT_OUTS,
        PROFILES,
        ROLE_RULES,
        SHARED_RULES,
        SWITCHES,
    ),
    writes=(
        APPROVAL_RECORDS,
        AWAITED,
        HEALTH,
        INSIDE,
        NODES,
        POOLS,
        QUESTIONS,
        RESERVED,
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        SHARDS,
        SLOTS,
        STATS,
        STREAKS,
        SUCCESSES,
        TWINS,
        UNSENT_COUNTS,
        UOWS,
        VERSIONS,
        WAITERS,
    ),
    emits=(DecisionRequest, Notification, RuleChanged, RuleCommand),
    sends=(CallsEnded, CountsDue, PermitDelayed, PermitWanted),
    announces=(RuleRevised, SharedRuleRevised, StepReleased, UowSharded),
    prefetch=(
        before_message(PermitGiven, _prefetch_waiters),
        before_message(PermitRefused, _prefetch_waiters),
    ),
)
