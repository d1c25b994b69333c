"""What an engine reports about its work: steps, people's answers, and how a run ended."""

import re
from functools import lru_cache
from typing import Annotated, Any, Literal

from habitus.schemas.envelope import (
    Event,
    Id,
    Json,
    Label,
    Lower,
    Name,
    Struct,
    Unset,
    Upper,
    limits,
)
from habitus.schemas.outputs import Verdict
from habitus.schemas.plain import MOST_CALLERS as MOST_CALLERS
from habitus.schemas.plain import MOST_SHOWN as MOST_SHOWN
from habitus.schemas.plain import StepEffect as StepEffect

RESERVED_KEY_PREFIXES = ("path:", "when:", "rule:")
Text = Annotated[str, *limits(max_length=1024)]
Amount = Annotated[float, *limits(ge=0, le=1e15)]
Status = Literal["COMPLETED", "FAILED", "CANCELLED"]
Choice = Literal["continue", "stop", "skip", "once", "approve", "reject"]
Relay = Literal["engine", "admin"]
Count = Annotated[int, *limits(ge=1, le=2**53)]
MOST_ACTED, LONGEST_COMMENT = 16, 2000
_RANDOM_KEY = re.compile("[0-9a-f-]{12}")


@lru_cache(maxsize=256)
def _means_approval(kind: str) -> bool:
    # Any spelling counts: an approval step that went unrecognised would simply proceed.
    return "".join(filter(str.isalpha, kind.lower())) == "humanapproval"


class Caller(Struct):
    """A step that cannot end before this one has. Its `uow_id` is by default this one's."""

    id: Id
    uow_id: Id | None = None


class Step(Struct):
    """`variant` tells apart, for a cache, different functions that have one name.

    `show` names the fields of `data` that whoever approves the step is to see.
    """

    id: Id
    plugin: Text | None = None
    action: Text | None = None
    type: Text | None = None
    bound_by: Text | None = None
    effect: Annotated[StepEffect | None, Lower, Unset] = None
    variant: Text | None = None
    callers: Annotated[list[Caller], *limits(max_length=MOST_CALLERS)] | None = None
    show: Annotated[list[Id], *limits(max_length=MOST_SHOWN)] | None = None

    @property
    def name(self) -> str:
        return f"{self.plugin}_{self.action}" if self.plugin and self.action else self.id

    @property
    def is_approval(self) -> bool:
        return self.type is not None and _means_approval(self.type)

    @property
    def names_one_call(self) -> bool:
        """Whether its id is its name and a random key, as the client makes them."""
        name = f"{self.name}:"
        return self.id.startswith(name) and _RANDOM_KEY.match(self.id, len(name)) is not None


class Error(Struct):
    """`tries` counts the requests of this attempt, if a library made several by itself.

    An `inner` error came out of a step inside this one, and says nothing of this one's plugin.
    """

    code: str | None = None
    message: str | None = None
    retry_after_ms: Amount | None = None
    not_started: bool | None = None
    permanent: bool | None = None
    tries: Count | None = None
    inner: bool | None = None

    @property
    def turned_away(self) -> bool:
        """Whether the attempt is known to have had no effect."""
        if self.not_started is not None:
            return self.not_started
        return self.code == "429" and (self.tries or 1) == 1  # the code is the last try's


class Metrics(Struct):
    duration_ms: Amount | None = None
    tokens: Amount | None = None
    cost_usd: Amount | None = None


class ClientVerdict(Struct):
    """What the client decided by itself, from its copy of the rules at `version`.

    `acted` has the ids of the user's rules that had a part in it.
    """

    verdict: Annotated[Verdict, Lower]
    version: Annotated[int, *limits(ge=0, le=2**53)]
    rule_id: Annotated[str, *limits(max_length=4096)] | None = None
    delay_ms: Annotated[int, *limits(ge=0, le=2**53)] = 0
    acted: Annotated[list[Id], *limits(max_length=MOST_ACTED)] | None = None


class StepEvent(Event):
    uow_id: Id
    step: Step
    attempt: Count | None = None
    data: Any = None
    expects: list[Id] | None = None
    client_verdict: ClientVerdict | None = None
    observed: bool = False  # it is told after the fact, and gets no command


class StepStarted(StepEvent):
    """A step is about to run. `data` is its input."""

    TYPE = "step-started"


class StepCompleted(StepEvent):
    """A step ran. `data` is its output."""

    TYPE = "step-completed"

    metrics: Metrics | None = None


class StepFailed(StepEvent):
    """An attempt at a step failed."""

    TYPE = "step-failed"

    error: Error


class StepAbandoned(Event):
    """An attempt neither runs nor waits any more, and has no outcome. It gets no command."""

    TYPE = "step-abandoned"

    uow_id: Id
    step: Step
    attempt: Count | None = None


class DecisionMade(Event):
    """A person answers a question, or volunteers the answer for an empty field.

    `user_id` is the UOW's user. `decided_by` names the person, if that is another. The server
    sets `relayed_by` to the kind of key that an answer came through, unless it is the person's own.
    """

    TYPE = "decision-made"

    choice: Annotated[Choice, Lower]
    request_id: Annotated[str, *limits(min_length=1, max_length=1100)] | None = None
    step: Step | None = None
    field: Id | None = None
    remember: bool | None = None
    when: Json | None = None
    step_pattern: Id | None = None
    decided_by: Annotated[Name | None, Unset] = None
    comment: Annotated[str, *limits(max_length=LONGEST_COMMENT)] | None = None
    relayed_by: Annotated[Relay | None, Lower, Unset] = None

    @property
    def person(self) -> str:
        return self.decided_by or self.user_id

    def __post_init__(self) -> None:
        if self.request_id is None and (self.step is None or self.field is None):
            raise ValueError("request_id: required, unless step and field are both given")


class Insight(Struct):
    """Something that an actor asks to have remembered."""

    key: Annotated[str, *limits(min_length=1)]
    value: Any
    role_id: Name | None = None
    actor_id: Name | None = None

    def __post_init__(self) -> None:
        if self.key.startswith(RESERVED_KEY_PREFIXES):
            raise ValueError(f"key: the prefixes {', '.join(RESERVED_KEY_PREFIXES)} are reserved")


class UowCompleted(Event):
    """A unit of work ended."""

    TYPE = "uow-completed"

    uow_id: Id
    status: Annotated[Status, Upper]
    remediation: bool = False
    used_memory: list[str] | None = None
    attributes: dict[str, Label] | None = None
    insights: list[Insight] | None = None
    observed: bool = False
