"""Keeps what rules need to know of the results of earlier steps.

That is the outputs that `cache_result` rules answer with, and the failures in a row that
`escalate_on_failure` rules count.
"""

from habitus.memory.backlog import BACKLOG, JOBS, NextTurn, PageDue
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.rules import caching, streaks
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.records import RULES, SHARED_RULES
from habitus.memory.rules.signals import CompletionAnswered, FailureAnswered, StartAnswered
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.rules.types import CACHED_OUTPUTS, EMPTYING
from habitus.memory.shards import UowSharded
from habitus.memory.uows import SHARDS
from habitus.schemas.rules import CacheInvalidated

AGENT = Agent(
    name="track_results",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(StartAnswered, caching.note_keys),
        on(CompletionAnswered, caching.store_output),
        on(CacheInvalidated, caching.invalidate),
        on(RuleRevised, caching.follow_rule),
        on(PageDue, caching.empty_page),
        when_due(CACHED_OUTPUTS, caching.expire),
        on(FailureAnswered, streaks.lengthen),
        on(CompletionAnswered, streaks.end),
        on(RuleRevised, streaks.follow_rule),
    ),
    reads=(PROFILES, RULES, RULE_COUNTS, SHARED_RULES),
    writes=(BACKLOG, CACHED_OUTPUTS, EMPTYING, JOBS, SHARDS, STATS, STREAKS),
    sends=(NextTurn,),
    announces=(UowSharded,),
)
