"""A record or a line to a checked event.

The structs in `catalog.py` are the only judge of an event. Bytes that fit one are decoded in a
single pass. All others are parsed and normalised, and then held to the same struct.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, reduce
from itertools import repeat
from operator import or_
from typing import Any

import msgspec

from habitus.schemas.catalog import EVENT_TYPES, find_type
from habitus.schemas.cloud_events import Headers, has_attributes, unwrapped
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.normalise import convert, read_model
from habitus.schemas.parsing import is_plain, parse_json
from habitus.schemas.policy import Policy
from habitus.schemas.times import check_time, parse_time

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
    if is_plain(raw, policy.max_event_depth) and not (headers and has_attributes(headers)):
        try:
            return _with_time(_decoder(topic_type).decode(raw), time)
        except ValueError:
            pass  # it may fit once it is normalised, and if not, the refusal is worded below
    fields = read_fields(raw, headers, policy.max_event_depth)
    name = fields.pop("type", topic_type)
    struct = find_type(name) if isinstance(name, str) else None
    if struct is None:
        fault = "required" if name is None else f"{str(name)[:80]!r} is not an event type"
        raise Refusal("invalid_event", f"type: {fault}")
    try:
        return _with_time(convert(fields, struct), time)
    except ValueError as error:
        raise Refusal("invalid_event", str(error)) from None


def decode_plain_events(
    raws: Sequence[bytes], times: Iterable[int], policy: Policy, topic_type: str | None
) -> list[Event] | None:
    """As `decode_event` with no headers, but faster. None unless each fits as it stands."""
    fit = max(map(len, raws)) <= policy.max_event_bytes
    if fit and all(map(is_plain, raws, repeat(policy.max_event_depth))):
        with suppress(ValueError):
            return list(map(_with_time, map(_decoder(topic_type).decode, raws), times))
    return None


@cache
def _decoder(topic_type: str | None) -> msgspec.json.Decoder[Event]:
    """Of the topic's own type, which may then be left out, or else of any type."""
    expected = EVENT_TYPES.get(topic_type or "") or reduce(or_, EVENT_TYPES.values())
    return msgspec.json.Decoder(expected, dec_hook=read_model)


def _with_time(event: Event, default: int) -> Event:
    try:
        event.time = check_time(default) if event.time is None else parse_time(event.time)
    except ValueError as error:
        raise ValueError(f"time: {error}") from None
    return event


def read_fields(raw: bytes, headers: Headers | None = None, max_depth: int = _DEEPEST) -> Json:
    """The event's fields, unchecked: out of any CloudEvent, and without those left unset."""
    parsed = {} if not raw and has_attributes(headers) else parse_json(raw, max_depth)
    if not isinstance(parsed, dict):
        raise Refusal("malformed", "an event is a JSON object")
    fields = _lower_names(unwrapped(parsed, headers, max_depth))
    for part in _PARTS:
        if isinstance(fields.get(part), dict):
            fields[part] = _lower_names(fields[part])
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


def _lower_names(fields: dict[str, Any]) -> dict[str, Any]:
    """`Time` would otherwise be ignored as unknown. A name spelled exactly wins."""
    if "".join(fields).islower():
        return fields
    return {name.lower(): value for name, value in fields.items()} | {
        name: value for name, value in fields.items() if name.islower()
    }
