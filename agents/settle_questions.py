"""Takes a person's answer to a question, and releases the steps that waited for it.

A question that nobody answers times out, and stops its steps. A UOW that ends takes its waiting
steps with it.
"""

from collections.abc import Sequence

from habitus.memory import ordered
from habitus.memory.backlog import BACKLOG, JOBS, NextTurn, PageDue
from habitus.memory.fleet.health import HEALTH
from habitus.memory.fleet.messages import PermitWanted, RequestWithdrawn
from habitus.memory.fleet.rates import RESERVED
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.kernel.sweeps import RowsDue
from habitus.memory.ordered import NODES
from habitus.memory.roles.messages import RuleUsed
from habitus.memory.rules import answers, questions, waiters
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED
from habitus.memory.rules.lifecycle import RuleRevised, SharedRuleRevised
from habitus.memory.rules.questions import OPTIONS, POOLS, QUESTIONS, queue_of_question
from habitus.memory.rules.records import (
    OPT_OUTS,
    ROLE_RULES,
    RULES,
    SEQUENCE,
    SHARED_RULES,
    SWITCHES,
    VERSIONS,
)
from habitus.memory.rules.shared_counts import UNSENT_COUNTS, CountsDue
from habitus.memory.rules.signals import AnswerGiven, ApprovalAnswered
from habitus.memory.rules.slots import SLOTS
from habitus.memory.rules.starts import TWINS
from habitus.memory.rules.stats import PROFILES, RULE_COUNTS, STATS, STREAKS
from habitus.memory.rules.types import CACHED_OUTPUTS, EMPTYING
from habitus.memory.rules.waiters import INSIDE, TICKETS, WAITERS, StepReleased
from habitus.memory.shards import UowSharded
from habitus.memory.uows import (
    PATH_PIECES,
    SHARDS,
    UOWS,
    StepsCleared,
    UowEnded,
    UowForgotten,
)
from habitus.schemas.outputs import DecisionRequest, Notification, RuleChanged, RuleCommand
from habitus.schemas.steps import DecisionMade


def _prefetch_questions(reads: ReadSet, events: Sequence[DecisionMade]) -> None:
    for event in events:
        if event.request_id is not None:
            user, queue = (event.tenant, event.user_id), queue_of_question(event.request_id)
            reads.row(QUESTIONS, *user, event.request_id)
            if event.choice in OPTIONS["approval"]:
                reads.group(WAITERS, *user, queue)
                reads.group(APPROVAL_RECORDS, *user, event.request_id)
            else:
                ordered.prefetch_root(reads, WAITERS, *user, queue)


def _prefetch_waiters(reads: ReadSet, events: Sequence[DecisionMade]) -> None:
    for event in events:
        if event.request_id is not None and event.choice not in OPTIONS["approval"]:
            queue = queue_of_question(event.request_id)
            ordered.prefetch_if_small(reads, WAITERS, event.tenant, event.user_id, queue)


AGENT = Agent(
    name="settle_questions",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(DecisionMade, answers.answer),
        on(RowsDue, answers.load_due),
        when_due(QUESTIONS, answers.time_out),
        on(PageDue, answers.release_page),
        on(UowEnded, questions.drop_waiters),
        on(UowForgotten, questions.drop_waiters),
        on(StepsCleared, questions.drop_waiters),
        on(UowSharded, waiters.move_to_shards),
        when_due(TICKETS, waiters.forget_ticket),
    ),
    reads=(
        CACHED_OUTPUTS,
        EMPTYING,
        HEALTH,
        OPT_OUTS,
        PROFILES,
        ROLE_RULES,
        SHARED_RULES,
        SWITCHES,
    ),
    writes=(
        APPROVAL_RECORDS,
        AWAITED,
        BACKLOG,
        INSIDE,
        JOBS,
        NODES,
        PATH_PIECES,
        POOLS,
        QUESTIONS,
        RESERVED,
        RULES,
        RULE_COUNTS,
        SEQUENCE,
        SHARDS,
        SLOTS,
        STATS,
        STREAKS,
        TICKETS,
        TWINS,
        UNSENT_COUNTS,
        UOWS,
        VERSIONS,
        WAITERS,
    ),
    emits=(DecisionRequest, Notification, RuleChanged, RuleCommand),
    sends=(CountsDue, NextTurn, PermitWanted, RequestWithdrawn, RuleUsed),
    announces=(
        AnswerGiven,
        ApprovalAnswered,
        RuleRevised,
        SharedRuleRevised,
        StepReleased,
        UowSharded,
    ),
    prefetch=(
        before(DecisionMade, _prefetch_questions),
        before(DecisionMade, _prefetch_waiters, second_round=True),
    ),
)
