"""What every input event carries, and the field types that events are made of."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    WithJsonSchema,
)

from habitus.schemas.times import format_time, parse_time

Json = dict[str, Any]
Side = Literal["user", "role"]

Tenant = Annotated[str, StringConstraints(min_length=1, max_length=100)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=255)]
Id = Annotated[str, StringConstraints(min_length=1, max_length=1024)]
Label = bool | int | float | str | None
Time = Annotated[
    int,
    PlainValidator(parse_time),
    PlainSerializer(format_time, return_type=str),
    WithJsonSchema({"type": ["string", "number"], "description": "RFC 3339, or epoch s or ms"}),
]

Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
# Engines written in Go or with protobuf send "" for a field that they did not set.
Unset = BeforeValidator(lambda value: None if value == "" else value)


def label_text(value: Label) -> str:
    """A label as text, so that 7, 7.0 and "7" are the same label."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "null" if value is None else str(value)


class Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class Event(Model):
    """A subclass that sets `TYPE` is an input type, once its module is in `catalog.py`."""

    model_config = ConfigDict(defer_build=True)  # a process meets few of the types

    TYPE: ClassVar[str]

    id: Id
    user_id: Name
    time: Time
    tenant: Tenant = "default"
    uow_id: Id | None = None
    agent_id: Name | None = None
    role_id: Name | None = None
    actor_id: Name | None = None
    context: dict[str, Label] | None = None

    @property
    def actor(self) -> str:
        return self.actor_id or self.user_id

    @property
    def home(self) -> tuple[Side, str]:
        """Whose state this event is applied to."""
        return "user", self.user_id


class RoleEvent(Event):
    """An event that is applied to a role's state, whoever sends it."""

    role_id: Name

    @property
    def home(self) -> tuple[Side, str]:
        return "role", self.role_id


class TenantEvent(Event):
    """An event that is applied to state that the whole tenant shares. Its owner is ""."""

    @property
    def home(self) -> tuple[Side, str]:
        return "role", ""


class Tick(Event):
    """It is now `time` for this tenant."""

    TYPE = "tick"

    user_id: str = ""
