"""Copies a pattern into the role's blueprint once enough actors hold it.

Where the policy asks for it, an admin approves or rejects the promotion first. A promoted rule is
sent to every user lane.
"""

from habitus.memory.kernel.agent import Agent, on
from habitus.memory.roles import promotion
from habitus.memory.roles.backlog import BACKLOG
from habitus.memory.roles.messages import (
    Disinherited,
    RulePromoted,
    RuleWithdrawn,
)
from habitus.memory.roles.ranking import LEAVES, RANKINGS
from habitus.memory.roles.records import CHILDREN, ENTRIES, HOLDERS, PATTERNS
from habitus.memory.roles.signals import KeyContested, PatternSupported
from habitus.schemas.outputs import MemoryChanged, Notification
from habitus.schemas.roles import PromotionApproved, PromotionRejected

AGENT = Agent(
    name="count_promotions",
    doc=__doc__,
    sides=("role",),
    consumes=(
        on(PatternSupported, promotion.consider),
        on(KeyContested, promotion.consider_rivals),
        on(PromotionApproved, promotion.approve),
        on(PromotionRejected, promotion.reject),
    ),
    reads=(BACKLOG,),
    writes=(CHILDREN, ENTRIES, HOLDERS, LEAVES, PATTERNS, RANKINGS),
    emits=(MemoryChanged, Notification),
    sends=(Disinherited, RulePromoted, RuleWithdrawn),
)
