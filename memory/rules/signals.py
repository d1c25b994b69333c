"""What other agents may follow of the answering of steps and questions."""

from typing import NamedTuple

from habitus.memory.kernel.messages import Signal
from habitus.memory.rules.case import Case, Decision
from habitus.memory.rules.index import RuleIndex
from habitus.memory.rules.match import Match
from habitus.memory.rules.waiters import Waiter
from habitus.memory.uows import Uow
from habitus.schemas.envelope import Json
from habitus.schemas.steps import DecisionMade, StepCompleted, StepEvent


class StepAnswered(Signal):
    """A step event has its first command. An agent follows only the subclasses that it needs.

    `rules` are the user's own, and `failures` those before this event. `is_alone` is false if
    another step, or another attempt, may be mistaken for this one.
    """

    event: StepEvent
    case: Case
    rules: RuleIndex
    matches: list[Match]
    decision: Decision
    command: Json
    uow: Uow
    failures: int
    is_alone: bool


class StartAnswered(StepAnswered):
    pass


class CompletionAnswered(StepAnswered):
    event: StepCompleted


class FailureAnswered(StepAnswered):
    pass


class StartObserved(StartAnswered):
    """It has no command. Only handlers that learn follow these three."""


class CompletionObserved(CompletionAnswered):
    pass


class FailureObserved(FailureAnswered):
    pass


class ApprovalAnswered(Signal):
    """A person approved or rejected."""

    waiter: Waiter
    approved: bool


class Subject(NamedTuple):
    """The step that was asked about."""

    name: str
    step_id: str
    agent_id: str | None
    role_id: str | None
    uow_id: str | None


class AnswerGiven(Signal):
    """A person's answer, before any step is released. `field` is None for an approval."""

    event: DecisionMade
    subject: Subject
    field: str | None
