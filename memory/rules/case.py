"""What rules are shown of an event, and what they decide."""

from typing import Any

import msgspec

from habitus.memory.fleet.health import Health
from habitus.memory.kernel.context import View
from habitus.memory.kernel.tables import StoredStruct
from habitus.memory.uows import Permit, RuleUse
from habitus.schemas.envelope import Json, Label
from habitus.schemas.outputs import Verdict
from habitus.schemas.steps import (
    Error,
    StepCompleted,
    StepEffect,
    StepEvent,
    StepFailed,
    StepStarted,
)

STARTED, COMPLETED, FAILED = StepStarted.TYPE, StepCompleted.TYPE, StepFailed.TYPE


class Case(msgspec.Struct, gc=False):
    """`view` is None outside the stream, where rules that keep state are not tried."""

    kind: str
    name: str
    step_id: str
    time: int
    agent_id: str | None = None
    role_id: str | None = None
    context: dict[str, Label] | None = None
    data: Any = None
    expects: list[str] | None = None
    error: Error | None = None
    attempt: int = 1
    needs_approval: bool = False
    view: View | None = None
    event_id: str = ""
    variant: str | None = None
    is_write: bool = False
    plugin: str | None = None

    # What `matching` finds beside the rules.
    health: Health | None = None  # of its plugin, unless that is healthy
    protection: str | None = None  # the key of the `protect_dependency` rule that it is under
    own_actions: frozenset[str] = frozenset()
    shared_actions: frozenset[str] = frozenset()
    shared_version: str = ""
    guards: tuple[str, ...] = ()  # the keys of those that make it an approval step

    # What only the stream knows of a step that ends.
    permit: Permit | None = None
    waited_ms: int = 0  # since its first attempt
    excused: int = 0  # attempts that do not count against its retries
    in_outage: bool = False
    is_unapproved: bool = False  # a guard asked, and nobody has said yes

    @classmethod
    def of(
        cls,
        event: StepEvent,
        attempt: int,
        view: View | None = None,
        unknown_effect: StepEffect = "idempotent",
    ) -> "Case":
        kind, step = event.TYPE, event.step
        is_approval = step.type is not None and step.is_approval
        return cls(
            kind,
            step.name,
            step.id,
            event.time,
            event.agent_id,
            event.role_id,
            event.context,
            event.data,
            event.expects,
            getattr(event, "error", None) if kind == FAILED else None,
            attempt,
            is_approval and kind == STARTED,
            view,
            event.id,
            step.variant,
            is_approval or (step.effect or unknown_effect) == "write",
            step.plugin,
        )

    @property
    def is_held(self) -> bool:
        """Whether a start has to ask when its dependency takes it."""
        health = self.health
        return health is not None and (health.state == "paused" or self.protection is not None)

    @property
    def may_have_written(self) -> bool:
        return self.is_write and self.error is not None and not self.error.turned_away


class Notice(StoredStruct):
    kind: str
    message: str
    severity: str | None = None
    rule_id: str | None = None


class Effect(StoredStruct):
    """What one rule does to one case. `why` completes the sentence "Rule X ..."."""

    why: str = ""
    verdict: Verdict | None = None
    params: Json | None = None
    delay_ms: int = 0
    waives: str | None = None
    notice: Notice | None = None
    limits: bool = False  # the step needs one of the rule's slots
    spaces: bool = False  # or a moment of its rate
    counts: bool = False  # the failure lengthens the rule's streak
    exhausted: bool = False  # the rule has no attempts left


class Decision(StoredStruct):
    """What all the rules together do to one case. `verdict` is None if none gave one."""

    verdict: Verdict | None = None
    rule_id: str | None = None
    reason: str = ""
    delay_ms: int = 0
    params: Json = msgspec.field(default_factory=dict)
    waived: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    shadow: tuple[Json, ...] = ()
    uses: tuple[RuleUse, ...] = ()
    rules_version: str = ""
    shared_version: str = ""
    rule_scope: str | None = None  # if `rule_id` names a shared rule

    # Keys of own and shared rules.
    acted: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    rates: tuple[str, ...] = ()
    counted: tuple[str, ...] = ()
    exhausted: tuple[str, ...] = ()
