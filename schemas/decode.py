"""A record or a line to a checked event."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from habitus.schemas.catalog import find_type
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal, describe
from habitus.schemas.parsing import clean_text, lower_names, parse_json
from habitus.schemas.plain_steps import plain_step
from habitus.schemas.policy import Policy
from habitus.schemas.times import format_time

Headers = Mapping[str, bytes]
_OPTIONAL_IDS = ("type", "time", "tenant", "uow_id", "agent_id", "role_id", "actor_id")
_PARTS = ("step", "error", "metrics")  # whose keys are ours, not the publisher's
_DEEPEST = 200


def decode_event(
    raw: bytes,
    policy: Policy,
    *,
    time: int,
    topic_type: str | None = None,
    headers: Headers | None = None,
) -> Event:
    """Raises `Refusal`. `time` and `topic_type` stand in for fields that were left out."""
    if len(raw) > policy.max_event_bytes:
        raise Refusal(
            "too_large", f"the event has {len(raw)} bytes; the limit is {policy.max_event_bytes}"
        )
    if not (headers and "ce_specversion" in headers):
        step = plain_step(raw, policy.max_event_depth, time, topic_type)
        if step is not None:
            return step
    fields = read_fields(raw, headers, policy.max_event_depth)
    name = fields.get("type", topic_type)
    model = find_type(name) if isinstance(name, str) else None
    if model is None:
        fault = "required" if name is None else f"{str(name)[:80]!r} is not an event type"
        raise Refusal("invalid_event", f"type: {fault}")
    if "time" not in fields:
        fields["time"] = format_time(time)
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Refusal("invalid_event", describe(error)) from None


def read_fields(raw: bytes, headers: Headers | None = None, max_depth: int = _DEEPEST) -> Json:
    """The event's fields, unchecked: out of any CloudEvent, and without those left unset."""
    parsed = parse_json(raw, max_depth)
    if not isinstance(parsed, dict):
        raise Refusal("malformed", "an event is a JSON object")
    fields: Json = parsed
    if headers and "ce_specversion" in headers:
        attributes = {
            name[3:]: clean_text(value.decode(errors="replace"))
            for name, value in headers.items()
            if name.startswith("ce_")
        }
        fields = _from_cloud_event({**attributes, "data": fields}, max_depth)
    elif "specversion" in fields:
        fields = _from_cloud_event(fields, max_depth)
    fields = lower_names(fields)
    for part in _PARTS:
        if isinstance(fields.get(part), dict):
            fields[part] = lower_names(fields[part])
    values = fields.values()
    if None in values or "" in values:
        return {
            name: value
            for name, value in fields.items()
            if value is not None and not (value == "" and name in _OPTIONAL_IDS)
        }
    return fields


def peek(raw: bytes, headers: Headers | None = None) -> dict[str, str]:
    """Whatever can be read of an event's identity, however bad the rest of it is."""
    fields: Json = {}
    with suppress(Refusal):
        fields = read_fields(raw, headers)
    return {
        name: str(value)
        for name in ("id", "type", "time", "tenant", "user_id")
        if type(value := fields.get(name)) in (str, int, float) and 0 < len(str(value)) <= 1024
    }


def _from_cloud_event(event: Json, max_depth: int) -> Json:
    data: Any = event.get("data") or {}
    if isinstance(event.get("data_base64"), str):
        try:
            data = parse_json(base64.b64decode(event["data_base64"]), max_depth)
        except ValueError:
            raise Refusal("malformed", "data_base64: not base64") from None
    if not isinstance(data, dict):
        raise Refusal("invalid_event", "data: a CloudEvent's data must be a JSON object")
    own = {name: event[name] for name in ("id", "type", "time") if event.get(name) is not None}
    if isinstance(own.get("type"), str):
        own["type"] = own["type"].rpartition(".")[2]
    return {**data, **own}
