"""Frees the slots of `parallel_limit` rules, and hands them to the steps that wait.

`apply_rules` takes a slot when a step starts, and frees it when the step reports its end. This
agent sees to the other ways: the step is abandoned, its UOW or its lease ends, or the rule changes.
"""

from habitus.memory.backlog import BACKLOG, JOBS, NextTurn, PageDue
from habitus.memory.fleet.health import HEALTH
from habitus.memory.fleet.messages import CallsEnded, PermitWanted, RequestWithdrawn
from habitus.memory.fleet.rates import RESERVED
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.sweeps import RowsDue
from habitus.memory.ordered import NODES
from habitus.memory.rules import attempts, limits
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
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
from habitus.memory.rules.waiters import INSIDE, TICKETS, WAITERS, StepReleased
from habitus.memory.shards import UowSharded
from habitus.memory.uows import SHARDS, UOWS, StepsCleared, UowEnded, UowForgotten
from habitus.schemas.outputs import DecisionRequest, Notification, RuleChanged, RuleCommand
from habitus.schemas.steps import StepAbandoned

AGENT = Agent(
    name="limit_concurrency",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(StepAbandoned, attempts.abandon),
        on(StepReleased, attempts.follow_release),
        on(UowEnded, attempts.close_all),
        on(UowForgotten, attempts.close_all),
        on(StepsCleared, attempts.close_all),
        on(StepsCleared, limits.look_behind),
        on(PageDue, limits.wake_page),
        on(RowsDue, limits.load_due),
        when_due(SLOTS, limits.end_lease),
        on(RuleRevised, limits.follow_rule),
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
        INSIDE,
        JOBS,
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
        TICKETS,
        TWINS,
        UNSENT_COUNTS,
        UOWS,
        VERSIONS,
        WAITERS,
    ),
    emits=(DecisionRequest, Notification, RuleChanged, RuleCommand),
    sends=(CallsEnded, CountsDue, NextTurn, PermitWanted, RequestWithdrawn),
    announces=(RuleRevised, SharedRuleRevised, StepReleased, UowSharded),
)
