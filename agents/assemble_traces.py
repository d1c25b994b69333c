"""Puts the spans of each trace together, and learns from the run that they come to.

Spans gather on the role lane of their trace's id, since only one of them may name the user. A
tick sends a trace that has settled to that user's lane.
"""

from collections.abc import Sequence

from habitus.memory.backlog import BACKLOG, JOBS, NextTurn
from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES
from habitus.memory.fleet.health import HEALTH
from habitus.memory.guidance.messages import ExampleGiven, ExampleRetracted
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.prefetch import ReadSet, before, before_message
from habitus.memory.rules.learn import ERROR_WATCHES
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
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
from habitus.memory.rules.signals import CompletionObserved, FailureObserved, StartObserved
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.rules.types import CACHED_OUTPUTS, EMPTYING
from habitus.memory.shards import UowSharded
from habitus.memory.traces import gathering, learning
from habitus.memory.traces.records import TRACE_PIECES, TRACES, ChildRunSeen, RunObserved, TraceDue
from habitus.memory.uows import PATH_PIECES, SHARDS, UOWS, UowEnded
from habitus.schemas.outputs import Notification, RuleChanged
from habitus.schemas.traces import SpansObserved


def _prefetch_traces(reads: ReadSet, events: Sequence[SpansObserved]) -> None:
    for event in events:
        reads.row(TRACES, event.tenant, event.uow_id)


def _prefetch_parents(reads: ReadSet, batch: Sequence[tuple[Envelope, ChildRunSeen]]) -> None:
    for envelope, _ in batch:
        reads.row(TRACES, envelope.tenant, envelope.owner)


def _prefetch_users(reads: ReadSet, batch: Sequence[tuple[Envelope, RunObserved]]) -> None:
    for envelope, observed in batch:
        user = envelope.tenant, envelope.owner
        reads.row(UOWS, *user, observed.run.id)
        reads.row(STATS, *user)
        reads.group(RULES, *user)


AGENT = Agent(
    name="assemble_traces",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(SpansObserved, gathering.take_spans),
        on(ChildRunSeen, gathering.take_child_run),
        when_due(TRACES, gathering.review),
        on(TraceDue, gathering.settle),
        on(RunObserved, learning.learn_from_run),
    ),
    reads=(
        CACHED_OUTPUTS,
        EMPTYING,
        HEALTH,
        HORIZON,
        OPT_OUTS,
        PROFILES,
        ROLE_RULES,
        SHARED_RULES,
        SWITCHES,
        TOMBSTONES,
    ),
    writes=(
        BACKLOG,
        ERROR_WATCHES,
        JOBS,
        PATH_PIECES,
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        SHARDS,
        STATS,
        STREAKS,
        TRACES,
        TRACE_PIECES,
        UNSENT_COUNTS,
        UOWS,
        VERSIONS,
    ),
    emits=(Notification, RuleChanged),
    sends=(
        ChildRunSeen,
        CountsDue,
        ExampleGiven,
        ExampleRetracted,
        NextTurn,
        RunObserved,
        TraceDue,
    ),
    announces=(
        CompletionObserved,
        FailureObserved,
        RuleRevised,
        SharedRuleRevised,
        StartObserved,
        UowEnded,
        UowSharded,
    ),
    prefetch=(
        before(SpansObserved, _prefetch_traces),
        before_message(ChildRunSeen, _prefetch_parents),
        before_message(RunObserved, _prefetch_users),
    ),
)
