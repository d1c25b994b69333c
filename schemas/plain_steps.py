"""A short cut for the step events that need no forgiving: nearly all, and most of the load.

It takes only what `decode.py` would take, and gives an equal event. All else is left to that.
"""

from functools import lru_cache
from typing import Annotated, Any

import msgspec
import orjson
from msgspec import Meta
from msgspec.structs import asdict

from habitus.schemas.envelope import Json, Label
from habitus.schemas.parsing import is_plain, lower_names
from habitus.schemas.steps import (
    Error,
    Metrics,
    Step,
    StepCompleted,
    StepEvent,
    StepFailed,
    StepStarted,
)
from habitus.schemas.times import parse_time

_Id = Annotated[str, Meta(min_length=1, max_length=1024)]
_Name = Annotated[str, Meta(min_length=1, max_length=255)]
_LONGEST_STEP_KEPT = 512
_BACKSLASH = ord("\\")


class _Fields(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    """Those of `StepEvent` in its order and with its bounds, and then those of its subclasses."""

    id: _Id
    user_id: _Name
    time: str | int | float | None = None
    tenant: Annotated[str, Meta(min_length=1, max_length=100)] = "default"
    uow_id: _Id
    agent_id: _Name | None = None
    role_id: _Name | None = None
    actor_id: _Name | None = None
    context: dict[str, Label] | None = None
    step: msgspec.Raw
    attempt: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    data: Any = None
    expects: list[_Id] | None = None

    type: str | None = None
    metrics: Json | None = None
    error: Json | None = None


_read = msgspec.json.Decoder(_Fields).decode
_MODELS: dict[str | None, type[StepEvent]] = {
    model.TYPE: model for model in (StepStarted, StepCompleted, StepFailed)
}
_ALL_SET = {model: set(model.model_fields) for model in _MODELS.values()}
_set = object.__setattr__


def plain_step(raw: bytes, max_depth: int, time: int, topic_type: str | None) -> StepEvent | None:
    """Unlike the long way, it counts every field as set, and events may share one `step`."""
    steps = raw.count(b'"step"')
    if not steps or not is_plain(raw, max_depth):
        return None
    try:
        if steps > 1 or _BACKSLASH in raw:
            orjson.loads(raw)  # of a `step` that is given twice, `_read` only skims the first
        fields = asdict(_read(raw))
        name, metrics, error = fields.pop("type"), fields.pop("metrics"), fields.pop("error")
        model = _MODELS.get(topic_type if name is None else name)
        if model is StepCompleted:
            fields["metrics"] = None if metrics is None else _metrics(lower_names(metrics))
        elif model is StepFailed and error is not None:
            fields["error"] = Error.model_validate(lower_names(error))
        elif model is not StepStarted:
            return None
        step, written = bytes(fields["step"]), fields["time"]
        fields["step"] = _known_step(step) if len(step) <= _LONGEST_STEP_KEPT else _step(step)
        fields["time"] = time if written is None else parse_time(written)
    except (ValueError, msgspec.DecodeError):
        return None
    # What `model_construct` does, without its search for aliases and defaults.
    event = object.__new__(model)
    _set(event, "__dict__", fields)
    _set(event, "__pydantic_fields_set__", _ALL_SET[model])
    _set(event, "__pydantic_extra__", None)
    _set(event, "__pydantic_private__", None)
    return event


def _step(raw: bytes) -> Step:
    fields = orjson.loads(raw)
    return Step.model_validate(lower_names(fields) if isinstance(fields, dict) else fields)


_known_step = lru_cache(maxsize=4096)(_step)
_metrics = Metrics.__pydantic_validator__.validate_python
