"""Saves, edits, restores, deletes and expires a user's rules, and keeps their versions.

It also sets a tenant's shadow mode, which goes by way of a role lane to every user lane.
"""

from collections.abc import Sequence

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.rules import editing, lifecycle, shared
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.records import RULES, SEQUENCE, SWITCHES, VERSIONS
from habitus.memory.rules.shared import SwitchesSet
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.schemas.outputs import RuleChanged
from habitus.schemas.rules import RuleDeleted, RuleEdited, RuleRestored, RuleSaved, ShadowModeSet


def _prefetch_versions(reads: ReadSet, events: Sequence[RuleSaved]) -> None:
    for event in events:
        reads.row(SEQUENCE, event.tenant, event.user_id)
        if isinstance(rule_id := event.rule.get("id"), str):
            reads.group(VERSIONS, event.tenant, event.user_id, rule_id)


AGENT = Agent(
    name="manage_rules",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(RuleSaved, editing.save_rule),
        on(RuleEdited, editing.edit_rule),
        on(RuleRestored, editing.restore_rule),
        on(RuleDeleted, editing.delete_rule),
        when_due(RULES, lifecycle.expire),
        when_due(VERSIONS, lifecycle.forget_version),
        on(ShadowModeSet, shared.set_shadow_mode),
        on(SwitchesSet, shared.set_switches),
    ),
    reads=(PROFILES,),
    writes=(RULES, RULE_COUNTS, SEQUENCE, STATS, STREAKS, SWITCHES, VERSIONS),
    emits=(RuleChanged,),
    sends=(SwitchesSet,),
    announces=(RuleRevised,),
    prefetch=(before(RuleSaved, _prefetch_versions),),
)
