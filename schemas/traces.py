"""Work that is reported after the fact, in pieces and in any order."""

from typing import Annotated, Literal

from habitus.schemas.envelope import Event, Label, Name, Side, Struct, limits
from habitus.schemas.steps import Amount, Error, Status, StepEffect

MOST_SPANS_AN_EVENT, MOST_ATTRIBUTES = 256, 32
LATEST_MICROSECOND = 2**53

# `tool`, `model`, `request` and `job` are calls. An `agent` or an `entry`, where a service takes
# work on, holds calls. A `plain` span says nothing but its name.
SpanKind = Literal["tool", "model", "request", "job", "agent", "entry", "plain"]
Microseconds = Annotated[int, *limits(ge=0, le=LATEST_MICROSECOND)]


class Span(Struct):
    """All that is kept of a span, or of one event of a job's run. Those of one `id` add up.

    `name` is `<plugin>_<action>` if it has a `plugin`. `digest` stands for its arguments, and
    `instance` tells apart the copies of a job. A `job` names its parent's job in `workflow`.
    """

    id: Name
    kind: SpanKind = "plain"
    parent_id: Name | None = None
    parent_is_remote: bool = False
    name: Name | None = None
    plugin: Name | None = None
    effect: StepEffect | None = None
    digest: Name | None = None
    instance: Name | None = None
    start: Microseconds | None = None
    end: Microseconds | None = None
    status: Status | None = None
    error: Error | None = None
    tokens: Amount | None = None
    service: Name | None = None
    workflow: Name | None = None
    role: Name | None = None
    attributes: Annotated[dict[Name, Label], *limits(max_length=MOST_ATTRIBUTES)] | None = None

    def __post_init__(self) -> None:
        if self.start is None and self.end is None:
            raise ValueError("start: required, unless end is given")
        if self.plugin and not (self.name or "").startswith(f"{self.plugin}_"):
            raise ValueError("name: must begin with its plugin and an underscore")


class SpansObserved(Event):
    """Some spans of the trace `uow_id`, which become a UOW once the trace has settled.

    `actor_id` is the person that they name, if any. `user_id` only places the event on a
    partition, and is best the trace's id. It gets no command.
    """

    TYPE = "spans-observed"
    SIDE = "role"

    uow_id: Name
    spans: Annotated[list[Span], *limits(min_length=1, max_length=MOST_SPANS_AN_EVENT)]

    @property
    def home(self) -> tuple[Side, str]:
        return "role", self.uow_id
