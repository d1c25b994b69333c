"""Keeps what rules need to know of the results of earlier steps.

That is the outputs that `cache_result` rules answer with, and the failures in a row that
`escalate_on_failure` rules count.
"""

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.rules import caching, streaks
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.records import RULES
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.rules.types import CACHED_OUTPUTS, STREAKS
from habitus.schemas.rules import CacheInvalidated

AGENT = Agent(
    name="track_results",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(StepAnswered, caching.follow_step),
        on(CacheInvalidated, caching.invalidate),
        on(RuleRevised, caching.follow_rule),
        when_due(CACHED_OUTPUTS, caching.expire),
        on(StepAnswered, streaks.follow_step),
        on(RuleRevised, streaks.follow_rule),
    ),
    reads=(RULES,),
    writes=(CACHED_OUTPUTS, STREAKS),
    preloads=(STREAKS,),
)
