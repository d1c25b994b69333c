"""What common events and letters read, loaded for a whole batch before any is handled.

Only speed depends on this. A row that is left out is loaded on its own, for a round trip.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from habitus.memory.kernel.context import View
from habitus.memory.kernel.messages import Envelope, Message
from habitus.memory.kernel.state import ReadSet, State
from habitus.memory.kernel.tables import Lane, compound, short
from habitus.memory.procedures.trails import PAGES
from habitus.memory.roles.messages import Checkout, Outcome, RuleHeld, RuleUsed
from habitus.memory.roles.records import BLUEPRINT, CHECKOUTS, ENTRIES, PATTERNS
from habitus.memory.roles.scratch import SCRATCH
from habitus.memory.rules.case import STARTED, Case
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.insights.approvals import APPROVALS
from habitus.memory.rules.insights.offers import INSIGHTS
from habitus.memory.rules.insights.recoveries import FAILED_STEPS, RECOVERIES
from habitus.memory.rules.insights.repeats import REPEATS
from habitus.memory.rules.learn import ERROR_WATCHES
from habitus.memory.rules.limits import queue_of_limit
from habitus.memory.rules.profiles import PROFILES
from habitus.memory.rules.questions import POOLS, QUESTIONS, queue_of_question
from habitus.memory.rules.records import RULE_COUNTS, RULES, SEQUENCE, SPARED, VERSIONS
from habitus.memory.rules.slots import SLOTS
from habitus.memory.rules.triggers import empty_fields
from habitus.memory.rules.types import CACHED_OUTPUTS, STREAKS, CacheResult
from habitus.memory.rules.waiters import TICKETS, WAITERS
from habitus.memory.uows import UOWS
from habitus.schemas.envelope import Event
from habitus.schemas.policy import Policy
from habitus.schemas.roles import ScratchWritten, UowCheckedOut
from habitus.schemas.rules import RuleSaved
from habitus.schemas.steps import (
    DecisionMade,
    StepCompleted,
    StepEvent,
    StepFailed,
    StepStarted,
    UowCompleted,
)

_OF_EVERY_USER = [t.kind for t in (RULES, RULE_COUNTS, PROFILES, REPEATS, STREAKS, SPARED)]
_ANY_LANE = Lane("user", 0)  # no `per_lane` table is read here
LETTERS = frozenset(kind.__name__ for kind in (Outcome, Checkout, RuleUsed, RuleHeld))


def for_events(state: State, policy: Policy, events: Sequence[Event]) -> None:
    reads = ReadSet(state)
    uows = {(event.tenant, event.user_id, event.uow_id) for event in events}
    users = {uow[:2] for uow in uows}
    reads.groups.update([(kind, *user, "") for user in users for kind in _OF_EVERY_USER])
    reads.rows.update([(UOWS.kind, t, user, "", short(uow)) for t, user, uow in uows if uow])
    for event in events:
        if (note := _BY_TYPE.get(type(event))) is not None:
            note(reads, event)
    reads.load()

    # What depends on the rows just loaded.
    views = {user: View(state, policy, _ANY_LANE, *user) for user in users}
    views = {u: v for u, v in views.items() if not own_rules(v).actions.isdisjoint(_KEEP_STATE)}
    for event in events if views else ():
        if type(event) is StepStarted and (view := views.get((event.tenant, event.user_id))):
            _for_rules_with_state(reads, view, event)
    reads.load()


def for_letters(state: State, letters: Iterable[tuple[Envelope, Message]]) -> None:
    reads = ReadSet(state)
    for mail, letter in letters:
        if isinstance(letter, Checkout | Outcome):
            reads.row(CHECKOUTS, mail.tenant, mail.owner, compound(letter.user_id, letter.uow_id))
        if isinstance(letter, Checkout):
            reads.group(ENTRIES, mail.tenant, mail.owner, BLUEPRINT)
            reads.group(ENTRIES, mail.tenant, mail.owner, letter.actor_id)
        for actor_id, key in _memories_in(letter):
            reads.group(PATTERNS, mail.tenant, mail.owner, key)
            reads.row(ENTRIES, mail.tenant, mail.owner, key, actor_id)
            reads.row(ENTRIES, mail.tenant, mail.owner, key, BLUEPRINT)
    reads.load()


def _memories_in(letter: Message) -> list[tuple[str, str]]:
    """(actor, key) for each."""
    if isinstance(letter, Outcome):
        named = [(letter.actor_id, key) for key in letter.used]
        named += [(trace.actor_id, trace.key) for trace in letter.relied_on]
        return named + [(lesson.actor_id, lesson.key) for lesson in letter.lessons]
    return [(letter.actor_id, letter.key)] if isinstance(letter, RuleUsed) else []


def _for_step(reads: ReadSet, event: StepEvent) -> None:
    """It may have to ask."""
    empty = empty_fields(event) if event.expects else ()
    if empty or event.step.is_approval:
        user = event.tenant, event.user_id
        reads.row(TICKETS, *user)
        reads.group(QUESTIONS, *user)
        if empty:
            reads.group(POOLS, *user)


def _for_failure(reads: ReadSet, event: StepFailed) -> None:
    user = event.tenant, event.user_id
    reads.row(FAILED_STEPS, *user, compound(event.uow_id, event.step.id))
    for table in (ERROR_WATCHES, RECOVERIES, INSIGHTS):
        reads.group(table, *user)


def _for_decision(reads: ReadSet, event: DecisionMade) -> None:
    user = event.tenant, event.user_id
    reads.group(QUESTIONS, *user)
    if event.choice in ("approve", "reject"):
        reads.group(APPROVALS, *user)
        reads.group(INSIGHTS, *user)
    else:
        reads.row(SEQUENCE, *user)
        reads.group(POOLS, *user)
    if event.request_id is not None:
        reads.group(WAITERS, *user, queue_of_question(event.request_id))


def _for_saving(reads: ReadSet, event: RuleSaved) -> None:
    reads.row(SEQUENCE, event.tenant, event.user_id)
    if isinstance(rule_id := event.rule.get("id"), str):
        reads.group(VERSIONS, event.tenant, event.user_id, rule_id)


def _for_scratch(reads: ReadSet, event: UowCheckedOut | ScratchWritten) -> None:
    reads.row(SCRATCH, event.tenant, event.user_id, event.uow_id)


def _for_rules_with_state(reads: ReadSet, view: View, event: StepStarted) -> None:
    user = event.tenant, event.user_id
    for rule in own_rules(view).for_step(event.step.name, event.step.id, STARTED):
        if rule.stored.action == "limit":
            reads.row(TICKETS, *user)
            reads.group(SLOTS, *user, rule.id)
            reads.group(WAITERS, *user, queue_of_limit(rule.id))
        elif type(rule.type) is CacheResult and (key := rule.type.key(view, Case.of(event, 1))):
            reads.row(CACHED_OUTPUTS, *user, key, rule.id)


_KEEP_STATE = ("cache", "limit")
_BY_TYPE: dict[type[Event], Callable[[ReadSet, Any], None]] = {
    StepStarted: _for_step,
    StepCompleted: _for_step,
    StepFailed: _for_failure,
    DecisionMade: _for_decision,
    UowCompleted: lambda reads, event: reads.row(PAGES, event.tenant, event.user_id),
    RuleSaved: _for_saving,
    UowCheckedOut: _for_scratch,
    ScratchWritten: _for_scratch,
}
