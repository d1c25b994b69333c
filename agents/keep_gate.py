"""Keeps a tenant's shared limits and rates, and the breaker and the pace of each dependency.

A start that one of them bears on asks for a permit here, and gives it back with how its call ended.
"""

from collections.abc import Sequence

from habitus.memory.fleet import gate, history, rates
from habitus.memory.fleet.dependencies import DEPENDENCIES
from habitus.memory.fleet.health import HealthChanged
from habitus.memory.fleet.history import MINUTES
from habitus.memory.fleet.lines import ALARMS, HELD, PLACES, ReleasePage
from habitus.memory.fleet.messages import (
    CallsEnded,
    PermitDelayed,
    PermitGiven,
    PermitRefused,
    PermitWanted,
    RequestWithdrawn,
)
from habitus.memory.fleet.passage import GATE
from habitus.memory.fleet.rates import RESERVED
from habitus.memory.fleet.slots import CLAIMS, SHARED_SLOTS
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.prefetch import ReadSet, before_message
from habitus.memory.ordered import NODES
from habitus.memory.rules.lifecycle import SharedRuleRevised
from habitus.memory.rules.records import RULES
from habitus.schemas.dependencies import DependencyChanged, DependencyPaused, DependencyResumed
from habitus.schemas.rules import ShadowModeSet


def _prefetch_wanted(reads: ReadSet, messages: Sequence[tuple[Envelope, PermitWanted]]) -> None:
    for envelope, wanted in messages:
        reads.row(HELD, envelope.tenant, envelope.owner, wanted.request.ticket)


def _prefetch_withdrawn(
    reads: ReadSet, messages: Sequence[tuple[Envelope, RequestWithdrawn]]
) -> None:
    for envelope, withdrawn in messages:
        reads.row(HELD, envelope.tenant, envelope.owner, withdrawn.ticket)


AGENT = Agent(
    name="keep_gate",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(PermitWanted, gate.admit),
        on(RequestWithdrawn, gate.withdraw),
        on(CallsEnded, gate.take_back),
        on(PermitDelayed, gate.extend_leases),
        on(ReleasePage, gate.release_page),
        on(DependencyPaused, gate.pause),
        on(DependencyResumed, gate.resume),
        on(SharedRuleRevised, gate.follow_rule),
        on(ShadowModeSet, gate.follow_shadow_mode),
        when_due(ALARMS, gate.ring),
        when_due(HELD, gate.time_out),
        when_due(SHARED_SLOTS, gate.end_lease),
        when_due(RESERVED, rates.forget),
        when_due(DEPENDENCIES, gate.forget_dependency),
        when_due(MINUTES, history.forget_minute),
    ),
    reads=(RULES,),
    writes=(
        ALARMS,
        CLAIMS,
        DEPENDENCIES,
        GATE,
        HELD,
        MINUTES,
        NODES,
        PLACES,
        RESERVED,
        SHARED_SLOTS,
    ),
    emits=(DependencyChanged,),
    sends=(HealthChanged, PermitGiven, PermitRefused, ReleasePage),
    prefetch=(
        before_message(PermitWanted, _prefetch_wanted),
        before_message(RequestWithdrawn, _prefetch_withdrawn),
    ),
)
