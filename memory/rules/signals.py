"""What other features may follow of the answering of steps."""

from dataclasses import dataclass

import msgspec

from habitus.memory.rules.case import Case, Decision
from habitus.memory.rules.match import Match
from habitus.memory.rules.waiters import Waiter
from habitus.memory.uows import Uow
from habitus.schemas.envelope import Json
from habitus.schemas.steps import StepEvent


class StepAnswered(msgspec.Struct, gc=False):
    """Signal: a step event has its first command. `failures` are those before this event.

    `is_alone` is false if another step, or another attempt, may be mistaken for this one.
    """

    event: StepEvent
    case: Case
    matches: list[Match]
    decision: Decision
    command: Json
    uow: Uow
    failures: int
    is_alone: bool


@dataclass(frozen=True, slots=True)
class ApprovalAnswered:
    """Signal: a person approved or rejected."""

    waiter: Waiter
    approved: bool
