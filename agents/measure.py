"""Measures what each step costs, and scores each rule by how the UOWs that it acted in ended.

A rule that scores low turns itself off, or asks its owner for a look.
"""

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.rules import impact, profiles
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.profiles import PROFILES, RunMeasured
from habitus.memory.rules.records import RULE_COUNTS, RULES, SEQUENCE, VERSIONS
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.shards import UowSharded
from habitus.memory.uows import SHARDS, StepsCleared, UowEnded
from habitus.schemas.outputs import Notification, RuleChanged

AGENT = Agent(
    name="measure",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(StepAnswered, profiles.measure),
        when_due(PROFILES, profiles.forget),
        on(UowEnded, impact.settle_with_uow),
        on(StepsCleared, impact.settle_with_uow),
    ),
    writes=(PROFILES, RULES, RULE_COUNTS, SEQUENCE, SHARDS, VERSIONS),
    emits=(Notification, RuleChanged),
    announces=(RuleRevised, RunMeasured, UowSharded),
    preloads=(PROFILES,),
)
