"""Measures what each step costs, and scores each rule by how the UOWs that it acted in ended.

A rule that scores low turns itself off, or asks its owner for a look.
"""

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import before
from habitus.memory.rules import impact, profiles, stats
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.profiles import TokensMeasured
from habitus.memory.rules.records import RULES, SEQUENCE, SHARED_RULES, VERSIONS
from habitus.memory.rules.shared_counts import UNSENT_COUNTS, CountsDue
from habitus.memory.rules.signals import CompletionAnswered, CompletionObserved
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.shards import UowSharded
from habitus.memory.uows import SHARDS, StepsCleared, UowEnded
from habitus.schemas.envelope import Event
from habitus.schemas.outputs import Notification, RuleChanged

AGENT = Agent(
    name="measure",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(CompletionAnswered, profiles.measure),
        on(CompletionObserved, profiles.measure),
        when_due(PROFILES, stats.forget_profile),
        when_due(STATS, stats.forget_unused_profiles),
        on(UowEnded, impact.settle_with_uow),
        on(StepsCleared, impact.settle_with_uow),
    ),
    reads=(SHARED_RULES,),
    writes=(
        PROFILES,
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        SHARDS,
        STATS,
        STREAKS,
        UNSENT_COUNTS,
        VERSIONS,
    ),
    emits=(Notification, RuleChanged),
    sends=(CountsDue,),
    announces=(RuleRevised, SharedRuleRevised, TokensMeasured, UowSharded),
    prefetch=(
        before(Event, stats.prefetch),
        before(Event, stats.prefetch_apart, second_round=True),
    ),
)
