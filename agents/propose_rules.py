"""Offers a person a rule, as an insight, once there is evidence enough for it.

It proposes a cache for a costly step that repeats itself, a retry for an error that goes away,
an approval for amounts that people have only ever approved, a guard for those that they often
reject, and protection for a plugin that several users have learned to retry.
"""

from collections.abc import Sequence

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.kernel.tables import compound
from habitus.memory.rules.insights import approvals, guards, offers, protection, recoveries, repeats
from habitus.memory.rules.insights.approvals import APPROVALS
from habitus.memory.rules.insights.guards import PROPOSED_GUARDS, GuardProposed, GuardWithdrawn
from habitus.memory.rules.insights.offers import INSIGHTS, SharedInsightApplied
from habitus.memory.rules.insights.protection import (
    LEARNERS,
    ProtectionProposed,
    RetryLearned,
)
from habitus.memory.rules.insights.recoveries import FAILED_STEPS, RECOVERIES
from habitus.memory.rules.insights.repeats import REPEATS
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.match import is_likely_to
from habitus.memory.rules.profiles import TokensMeasured
from habitus.memory.rules.questions import OPTIONS
from habitus.memory.rules.records import RULES, SEQUENCE, SHARED_RULES, VERSIONS
from habitus.memory.rules.signals import (
    ApprovalAnswered,
    CompletionAnswered,
    CompletionObserved,
    FailureAnswered,
    FailureObserved,
    StartAnswered,
    StartObserved,
)
from habitus.memory.rules.stats import (
    PROFILES,
    RULE_COUNTS,
    STATS,
    STREAKS,
    may_use_tokens,
)
from habitus.memory.uows import StepsCleared, UowEnded
from habitus.schemas.envelope import Event
from habitus.schemas.outputs import Notification, RuleChanged
from habitus.schemas.rules import InsightApplied, InsightDismissed
from habitus.schemas.steps import DecisionMade, StepFailed


def _prefetch_recoveries(reads: ReadSet, events: Sequence[StepFailed]) -> None:
    for event in events:
        user = event.tenant, event.user_id
        reads.row(FAILED_STEPS, *user, compound(event.uow_id, event.step.id))
        if not is_likely_to(reads.view(*user), event, "retry"):
            reads.group(RECOVERIES, *user)
            reads.group(INSIGHTS, *user)


def _prefetch_repeats(reads: ReadSet, _: object) -> None:
    for user in reads.users:
        if may_use_tokens(user):
            reads.group(REPEATS, user.tenant, user.owner)


def _prefetch_approvals(reads: ReadSet, events: Sequence[DecisionMade]) -> None:
    for event in events:
        if event.choice in OPTIONS["approval"]:
            reads.group(APPROVALS, event.tenant, event.user_id)
            reads.group(INSIGHTS, event.tenant, event.user_id)


AGENT = Agent(
    name="propose_rules",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(TokensMeasured, repeats.count_run),
        on(StartAnswered, repeats.note_input),
        on(CompletionAnswered, repeats.forget_input),
        on(StartObserved, repeats.note_input),
        on(CompletionObserved, repeats.forget_input),
        when_due(REPEATS, repeats.forget),
        on(FailureAnswered, recoveries.note_failure),
        on(CompletionAnswered, recoveries.count_recovery),
        on(FailureObserved, recoveries.note_failure),
        on(CompletionObserved, recoveries.count_recovery),
        on(UowEnded, recoveries.drop_failures),
        on(StepsCleared, recoveries.drop_failures),
        when_due(FAILED_STEPS, recoveries.forget_failure),
        when_due(RECOVERIES, recoveries.forget),
        on(ApprovalAnswered, approvals.follow_answer),
        when_due(APPROVALS, approvals.forget),
        on(RuleRevised, protection.report_retry),
        on(RetryLearned, protection.count_learner),
        on(ProtectionProposed, protection.offer),
        when_due(LEARNERS, protection.forget),
        on(GuardProposed, guards.propose),
        on(GuardWithdrawn, guards.withdraw),
        when_due(INSIGHTS, guards.forget),
        on(InsightApplied, offers.apply),
        on(InsightApplied, guards.apply),
        on(InsightApplied, protection.apply),
        on(SharedInsightApplied, offers.note_applied),
        on(InsightDismissed, offers.dismiss),
    ),
    reads=(PROFILES, SHARED_RULES),
    writes=(
        APPROVALS,
        FAILED_STEPS,
        INSIGHTS,
        LEARNERS,
        PROPOSED_GUARDS,
        RECOVERIES,
        REPEATS,
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        STATS,
        STREAKS,
        VERSIONS,
    ),
    emits=(Notification, RuleChanged),
    sends=(GuardProposed, GuardWithdrawn, ProtectionProposed, RetryLearned, SharedInsightApplied),
    announces=(RuleRevised, SharedRuleRevised),
    prefetch=(
        before(Event, _prefetch_repeats, second_round=True),
        before(StepFailed, _prefetch_recoveries),
        before(DecisionMade, _prefetch_approvals),
    ),
)
