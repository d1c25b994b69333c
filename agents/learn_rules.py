"""Makes a rule of a person's answer, so that the same question is not asked again.

It also notes when a person turns off a learned retry, so that `apply_rules` does not learn it anew.
"""

from collections.abc import Sequence

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.rules import learn
from habitus.memory.rules.learn import ERROR_WATCHES
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.questions import OPTIONS
from habitus.memory.rules.records import OPT_OUTS, RULES, SEQUENCE, SHARED_RULES, VERSIONS
from habitus.memory.rules.signals import AnswerGiven
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.rules.teaching import QUARANTINED_RULES
from habitus.memory.uows import PATH_PIECES, UOWS
from habitus.schemas.outputs import Notification, RuleChanged
from habitus.schemas.steps import DecisionMade


def _prefetch_sequence(reads: ReadSet, events: Sequence[DecisionMade]) -> None:
    for event in events:
        if event.choice not in OPTIONS["approval"]:  # an approval is seldom remembered
            reads.row(SEQUENCE, event.tenant, event.user_id)


AGENT = Agent(
    name="learn_rules",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(AnswerGiven, learn.remember),
        on(RuleRevised, learn.follow_rule),
        when_due(ERROR_WATCHES, learn.forget_errors),
    ),
    reads=(PROFILES, QUARANTINED_RULES, SHARED_RULES),
    writes=(
        ERROR_WATCHES,
        OPT_OUTS,
        PATH_PIECES,
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        STATS,
        STREAKS,
        UOWS,
        VERSIONS,
    ),
    emits=(Notification, RuleChanged),
    announces=(RuleRevised, SharedRuleRevised),
    prefetch=(before(DecisionMade, _prefetch_sequence),),
)
