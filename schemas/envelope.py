"""What every input event carries, and the field types that events are made of."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, dataclass_transform

import msgspec
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from habitus.schemas.plain import Json as Json
from habitus.schemas.plain import Label as Label
from habitus.schemas.times import format_time, parse_time


def limits(**bounds: Any) -> tuple[object, object]:
    """Bounds that hold in a `Struct` and in a `Model`. Each library ignores the other's kind."""
    return msgspec.Meta(**bounds), Field(**bounds)


Side = Literal["user", "role"]

Tenant = Annotated[str, *limits(min_length=1, max_length=100)]
Name = Annotated[str, *limits(min_length=1, max_length=255)]
Id = Annotated[str, *limits(min_length=1, max_length=1024)]
TIME_SCHEMA: Json = {"description": "RFC 3339, or epoch s or ms", "type": ["string", "number"]}
Time = Annotated[
    int,
    PlainValidator(parse_time),
    PlainSerializer(format_time, return_type=str),
    WithJsonSchema(TIME_SCHEMA),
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


class _StructMeta(msgspec.StructMeta):
    """Spares each subclass the two options that msgspec does not pass down."""

    def __new__(
        cls, name: str, bases: tuple[type, ...], body: dict[str, Any], /, **options: Any
    ) -> "_StructMeta":
        return super().__new__(
            cls, name, bases, body, kw_only=True, tag=body.get("TYPE"), **options
        )


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class Struct(
    msgspec.Struct, metaclass=_StructMeta, forbid_unknown_fields=True, omit_defaults=True, gc=False
):
    """An event, or a part of one. It is checked when it is decoded, not when it is constructed.

    Input that fits is taken as it stands, and only the rest goes through `normalise.py`. So a
    struct must refuse whatever normalising would change, such as the unknown key `Time`.
    """


class Event(Struct):
    """A subclass that sets `TYPE` is an input type, once its module is in `catalog.py`."""

    TYPE: ClassVar[str]
    SIDE: ClassVar[Side | None] = "user"  # that of its `home`, unless its fields decide

    id: Id
    user_id: Name
    if TYPE_CHECKING:
        time: int
    else:
        time: str | int | float | None = None  # as written, until `decode_event` has parsed it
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

    SIDE = "role"

    role_id: Name

    @property
    def home(self) -> tuple[Side, str]:
        return "role", self.role_id


class TenantEvent(Event):
    """An event that is applied to state that the whole tenant shares. Its owner is ""."""

    SIDE = "role"

    @property
    def home(self) -> tuple[Side, str]:
        return "role", ""


class Tick(Event):
    """It is now `time` for this tenant."""

    TYPE = "tick"

    user_id: str = ""
