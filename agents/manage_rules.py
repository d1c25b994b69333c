"""Saves, edits, restores, deletes and expires rules, and keeps their versions.

Shared rules and shadow mode are the tenant's. They go from its lane to every user lane, and the
rules' counts come back as sums.
"""

from collections.abc import Sequence

from habitus.memory.erasure.tombstones import TOMBSTONES
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.rules import editing, lifecycle, scopes, shared, shared_counts
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.records import RULES, SEQUENCE, SHARED_RULES, SWITCHES, VERSIONS
from habitus.memory.rules.scopes import SharedRuleSet
from habitus.memory.rules.shared import SwitchesSet
from habitus.memory.rules.shared_counts import UNSENT_COUNTS, CountsDue, RulesCounted
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.schemas.outputs import Notification, RuleChanged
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
        on(SharedRuleRevised, scopes.broadcast),
        on(SharedRuleSet, scopes.keep_copy),
        on(CountsDue, shared_counts.send),
        when_due(UNSENT_COUNTS, shared_counts.send),
        on(RulesCounted, scopes.add_counts),
    ),
    reads=(PROFILES, TOMBSTONES),
    writes=(
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        SHARED_RULES,
        STATS,
        STREAKS,
        SWITCHES,
        UNSENT_COUNTS,
        VERSIONS,
    ),
    emits=(Notification, RuleChanged),
    sends=(RulesCounted, SharedRuleSet, SwitchesSet),
    announces=(RuleRevised, SharedRuleRevised),
    prefetch=(before(RuleSaved, _prefetch_versions),),
)
