"""What users and roles write to each other."""

from typing import Any, Literal

import msgspec

from habitus.memory.kernel.letters import Letter
from habitus.memory.kernel.tables import Part
from habitus.memory.uows import RuleUse, Trace
from habitus.schemas.steps import Status

Standing = Literal["quarantined", "released", "purged"]


class Lesson(Part):
    actor_id: str
    key: str
    value: Any


class Outcome(Letter):
    """How a UOW ended, for one role that took part. `used` are keys of the role `used_in`."""

    user_id: str
    uow_id: str
    actor_id: str
    status: Status
    used_in: str
    toxic: bool = False
    lessons: list[Lesson] = msgspec.field(default_factory=list)
    relied_on: list[Trace] = msgspec.field(default_factory=list)
    used: list[str] = msgspec.field(default_factory=list)


class Flag(Letter):
    """A finished UOW was wrong. It counts once as a failure, and once as a toxic one."""

    user_id: str
    uow_id: str
    traces: list[Trace]
    counted: bool
    was_toxic: bool = False


class Checkout(Letter):
    user_id: str
    uow_id: str
    actor_id: str
    limit: int


class Inherited(Letter):
    """To the role whose `keys` the sender's new pattern was learned from."""

    role_id: str
    actor_id: str | None
    keys: list[str]
    child: tuple[str, str]  # the pattern's key and digest


class Disinherited(Letter):
    """The sender no longer has a pattern that was learned from this key."""

    role_id: str
    key: str


class RuleUsed(Letter):
    actor_id: str
    key: str
    action: str


class RuleHeld(RuleUsed):
    step_pattern: str
    field: str


class RuleDropped(RuleUsed):
    pass


class RulePromoted(Letter):
    use: RuleUse
    step_pattern: str
    field: str


class RuleWithdrawn(Letter):
    role_id: str
    key: str


class RuleStanding(Letter):
    use: RuleUse
    standing: Standing
    after: str | None = None  # the last teacher of the page before
