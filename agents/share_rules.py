"""Carries learned rules between users and their roles.

It tells a role which answers its users hold. It keeps each role's promoted rules on every user
lane, and turns users' own rules off while the role has their answer in quarantine. It forgets
an old `once` answer that keeps no such rule away.
"""

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.roles.messages import (
    RuleDropped,
    RuleHeld,
    RulePromoted,
    RuleStanding,
    RuleWithdrawn,
)
from habitus.memory.rules import opt_outs, shared, teaching
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.records import (
    OPT_OUTS,
    ROLE_RULES,
    RULES,
    SEQUENCE,
    SHARED_RULES,
    VERSIONS,
)
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.rules.teaching import QUARANTINED_RULES, TEACHERS
from habitus.schemas.outputs import RuleChanged

AGENT = Agent(
    name="share_rules",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(RuleRevised, teaching.follow_rule),
        on(RulePromoted, shared.promote),
        on(RuleWithdrawn, shared.withdraw),
        on(RuleStanding, shared.follow_standing),
        when_due(OPT_OUTS, opt_outs.lapse),
    ),
    reads=(PROFILES, SHARED_RULES),
    writes=(
        OPT_OUTS,
        QUARANTINED_RULES,
        ROLE_RULES,
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        STATS,
        STREAKS,
        TEACHERS,
        VERSIONS,
    ),
    emits=(RuleChanged,),
    sends=(RuleDropped, RuleHeld, RuleStanding),
    announces=(RuleRevised, SharedRuleRevised),
)
