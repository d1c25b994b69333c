"""Answers every step event at once with a command, from the user's rules and then the role's.

A step that lacks data or an approval gets `ask`, and one whose limit is full gets `wait`. A retry
is learned here too, so that it already answers the failure that taught it.
"""

from collections.abc import Sequence

from habitus.memory import ordered
from habitus.memory.backlog import BACKLOG, JOBS, NextTurn
from habitus.memory.fleet.health import HEALTH
from habitus.memory.fleet.messages import CallsEnded, PermitWanted, RequestWithdrawn
from habitus.memory.fleet.rates import RESERVED
from habitus.memory.kernel.agent import Agent, on
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.ordered import NODES
from habitus.memory.roles.messages import RuleUsed
from habitus.memory.rules import apply
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED
from habitus.memory.rules.case import STARTED, Case
from habitus.memory.rules.index import own_rules, shared_rules
from habitus.memory.rules.learn import ERROR_WATCHES
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.limits import queue_of_limit
from habitus.memory.rules.match import is_likely_to
from habitus.memory.rules.protection import SUCCESSES
from habitus.memory.rules.questions import POOLS, QUESTIONS, pool_key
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
from habitus.memory.rules.signals import (
    CompletionAnswered,
    CompletionObserved,
    FailureAnswered,
    FailureObserved,
    StartAnswered,
    StartObserved,
)
from habitus.memory.rules.slots import SLOTS
from habitus.memory.rules.starts import TWINS
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.rules.triggers import empty_fields
from habitus.memory.rules.types import CACHED_OUTPUTS, EMPTYING, CacheResult
from habitus.memory.rules.waiters import INSIDE, TICKETS, WAITERS, StepReleased
from habitus.memory.shards import UowSharded
from habitus.memory.uows import PATH_PIECES, SHARDS, UOWS, UowEnded
from habitus.schemas.outputs import DecisionRequest, Notification, RuleChanged, RuleCommand
from habitus.schemas.steps import StepCompleted, StepEvent, StepFailed, StepStarted


def _prefetch_questions(reads: ReadSet, events: Sequence[StepEvent]) -> None:
    for event in events:
        if event.client_verdict is not None:
            reads.row(SEQUENCE, event.tenant, event.user_id)
        empty = empty_fields(event) if event.expects else ()
        if empty or (event.step.type and event.step.is_approval):
            user = event.tenant, event.user_id
            if len(empty) < 2 and is_likely_to(
                reads.view(*user), event, "auto_approve", "continue"
            ):
                continue
            reads.row(TICKETS, *user)
            reads.row(BACKLOG, *user)
            reads.row(QUESTIONS, *user, event.id)
            reads.group(APPROVAL_RECORDS, *user, event.id)
            for field in empty:
                reads.row(POOLS, *user, pool_key(event.agent_id, event.step.name, field))


def _prefetch_error_watches(reads: ReadSet, events: Sequence[StepFailed]) -> None:
    for event in events:
        if not is_likely_to(reads.view(event.tenant, event.user_id), event, "retry"):
            reads.group(ERROR_WATCHES, event.tenant, event.user_id)


def _prefetch_rule_state(reads: ReadSet, events: Sequence[StepStarted]) -> None:
    """Which slots and cached outputs a step needs depends on its user's rules."""
    views = {
        (user.tenant, user.owner): user
        for user in reads.users
        if not own_rules(user).actions.isdisjoint(("cache", "limit"))
    }
    limits = set()
    for event in events if views else ():
        if (view := views.get(user := (event.tenant, event.user_id))) is None:
            continue
        for rule in own_rules(view).for_step(event.step.name, event.step.id, STARTED):
            if rule.stored.action == "limit":
                limits.add((*user, rule.id))
            elif type(rule.type) is CacheResult and (
                key := rule.type.key(view, rule.stored, Case.of(event, 1))
            ):
                reads.row(CACHED_OUTPUTS, *user, key, rule.id)
                reads.row(EMPTYING, *user, rule.id)
    if limits:
        _prefetch_limits(reads, limits)


def _prefetch_limits(reads: ReadSet, limits: set[tuple[str, str, str]]) -> None:
    for tenant, user_id, rule_id in limits:
        reads.row(TICKETS, tenant, user_id)
        reads.row(BACKLOG, tenant, user_id)
        ordered.prefetch_root(reads, SLOTS, tenant, user_id, rule_id)
        ordered.prefetch_root(reads, WAITERS, tenant, user_id, queue_of_limit(rule_id))
    reads.load()
    for tenant, user_id, rule_id in limits:
        ordered.prefetch_if_small(reads, SLOTS, tenant, user_id, rule_id)
        ordered.prefetch_if_small(reads, WAITERS, tenant, user_id, queue_of_limit(rule_id))


def _prefetch_tickets(reads: ReadSet, events: Sequence[StepStarted]) -> None:
    """For the tenants whose starts may have to ask the gate."""
    tenants = {
        lane.tenant
        for lane in reads.lanes
        if lane.count(HEALTH) or not shared_rules(lane).actions.isdisjoint(("limit", "throttle"))
    }
    for event in events if tenants else ():
        if event.tenant in tenants:
            reads.row(TICKETS, event.tenant, event.user_id)
            reads.row(BACKLOG, event.tenant, event.user_id)


AGENT = Agent(
    name="apply_rules",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(StepStarted, apply.answer_step),
        on(StepCompleted, apply.answer_step),
        on(StepFailed, apply.answer_step),
        on(UowEnded, apply.notify_of_completion),
    ),
    reads=(
        CACHED_OUTPUTS,
        EMPTYING,
        HEALTH,
        OPT_OUTS,
        PROFILES,
        ROLE_RULES,
        SHARED_RULES,
        SWITCHES,
    ),
    writes=(
        APPROVAL_RECORDS,
        AWAITED,
        BACKLOG,
        ERROR_WATCHES,
        INSIDE,
        JOBS,
        NODES,
        PATH_PIECES,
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
        TICKETS,
        TWINS,
        UNSENT_COUNTS,
        UOWS,
        VERSIONS,
        WAITERS,
    ),
    emits=(DecisionRequest, Notification, RuleChanged, RuleCommand),
    sends=(CallsEnded, CountsDue, NextTurn, PermitWanted, RequestWithdrawn, RuleUsed),
    announces=(
        CompletionAnswered,
        CompletionObserved,
        FailureAnswered,
        FailureObserved,
        RuleRevised,
        SharedRuleRevised,
        StartAnswered,
        StartObserved,
        StepReleased,
        UowSharded,
    ),
    preloads=(RULES, OPT_OUTS, SHARED_RULES, SWITCHES, HEALTH),
    prefetch=(
        before(StepStarted, _prefetch_questions),
        before(StepCompleted, _prefetch_questions),
        before(StepFailed, _prefetch_error_watches),
        before(StepStarted, _prefetch_rule_state),
        before(StepStarted, _prefetch_tickets),
    ),
)
