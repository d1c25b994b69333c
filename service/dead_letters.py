"""Finding a tenant's refused events, and the outputs that Kafka would not take."""

import base64
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import ConfigDict, Field

from habitus.engine.records import LogRecord, headers_of, is_whole
from habitus.engine.topics import Topics
from habitus.schemas.catalog import find_type
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Json, Model, Name
from habitus.schemas.errors import HabitusError, Reason, Refusal
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.partitions import Position
from habitus.schemas.times import format_time
from habitus.service.erasure import Erasures, people_named
from habitus.service.explain import parse_since
from habitus.service.outputs import latest
from habitus.service.parked import parked
from habitus.service.rules import now
from habitus.service.session import Session

_SHOWN_CHARACTERS = 4000
_NEAR = 2000  # records: it is cheaper to read through so many than to start another reader


class Filter(Model):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not select everything

    user_id: Name | None = None
    reason: Reason | None = None
    event_type: Name | None = None
    text: Annotated[Name | None, Field(description="Within `detail`, in any case.")] = None
    since: Annotated[Name | None, Field(description="A time, or a span: 90m, 24h, 7d.")] = None


async def find(
    session: Session, wanted: Filter, limit: int, *, depth: int | None = None
) -> list[Json]:
    """Newest first, each with no more than the start of its `original`."""
    model = find_type(wanted.event_type) if wanted.event_type else None
    if wanted.event_type and model is None:
        raise HabitusError(f"event_type: {wanted.event_type!r} is not an event type")
    topics, text = Topics(session.settings.topic_prefix), (wanted.text or "").casefold()

    def select(letter: Json) -> Json | None:
        if wanted.reason not in (None, letter["reason"]) or text not in letter["detail"].casefold():
            return None
        shown = _described(letter, topics)
        if model is not None and shown["event_type"] != model.TYPE:
            return None
        if len(letter["original"]) > _SHOWN_CHARACTERS:
            shown |= {"original": letter["original"][:_SHOWN_CHARACTERS], "truncated": True}
        return shown

    since = parse_since(wanted.since, now()) if wanted.since else 0
    return await latest(
        session, DeadLetter, select, limit, user_id=wanted.user_id, since=since, depth=depth
    )


async def with_ids(session: Session, ids: Collection[str]) -> list[Json]:
    """Newest first. Raises `Refusal` if one is not this tenant's to see."""
    wanted, topics = set(ids), Topics(session.settings.topic_prefix)

    def select(letter: Json) -> Json | None:
        return _described(letter, topics) if letter["id"] in wanted else None

    found = await latest(session, DeadLetter, select, len(wanted), unique=True)
    if missing := wanted - {letter["id"] for letter in found}:
        name, first = session.backend.log.name, min(missing)[:80]
        raise Refusal("not_found", f"{name} holds no dead letter {first} of this tenant")
    return found


async def marked(session: Session, letters: list[Json]) -> list[Json]:
    """`applied` says that an event of the same id and user has been applied, before or since."""
    for letter in letters:
        event_id, user_id = letter["caused_by"], letter.get("user_id")
        known = (
            event_id
            and user_id
            and await session.backend.store.locate(session.tenant, event_id, user_id)
        )
        letter["applied"] = bool(known)
    return letters


async def whole(session: Session, letter_id: str) -> Json:
    """With all of its `original`, if the log still has the record."""
    (letter,) = await marked(session, await with_ids(session, [letter_id]))
    if letter["truncated"] and (record := (await originals(session, [letter])).get(letter["id"])):
        try:
            text, encoding = (record.value or b"").decode(), "utf-8"
        except UnicodeDecodeError:
            text, encoding = base64.b64encode(record.value).decode(), "base64"
        letter |= {"original": text, "original_encoding": encoding, "truncated": False}
    return letter


def original_bytes(letter: Json) -> bytes:
    text: str = letter["original"]
    return base64.b64decode(text) if letter["original_encoding"] == "base64" else text.encode()


def source_of(letter: Json, topics: Topics) -> Position | None:
    """None if what was refused was the workers' own: a message between lanes, or a due row."""
    source = letter["source"]
    if source.get("topic") not in topics.inputs:
        return None
    return Position(source["topic"], source["partition"], source["offset"])


async def originals(session: Session, letters: Sequence[Json]) -> dict[str, LogRecord]:
    """By the letter's id, those of the refused records that the log still has."""
    topics = Topics(session.settings.topic_prefix)
    places = {letter["id"]: place for letter in letters if (place := source_of(letter, topics))}
    records: dict[Position, LogRecord] = {}
    waiting = sorted(places.values())
    while waiting:
        firsts: dict[tuple[str, int], int] = {}
        near = {p for p in waiting if p.offset < firsts.setdefault(p[:2], p.offset) + _NEAR}
        records |= await session.backend.log.read_positions(near)
        waiting = [place for place in waiting if place not in near]
    found = {letter_id: records[place] for letter_id, place in places.items() if place in records}
    # A topic that was made anew has other records at the same offsets.
    return {
        letter_id: record
        for letter_id, record in found.items()
        if _tenant_of(record) == session.tenant and is_whole(record)
    }


async def parked_outputs(session: Session, limit: int) -> list[Json]:
    """Newest first, without their content, which is over Kafka's limit."""
    found: list[Json] = []
    async for output in parked(session.backend.store.database, session.tenant):
        people, content = people_named(output.content), output.content
        if not (await Erasures.among(session, people)).hide(people, output.time):
            found.append(
                {
                    "id": output.id,
                    "parked_at": format_time(output.parked_at),
                    "topic": output.topic,
                    "error": output.error,
                    "bytes": output.size,
                    "type": content.get("type") or content.get("kind"),
                    "user_id": content.get("user_id"),
                    "caused_by": content.get("caused_by") or content.get("root"),
                }
            )
        if len(found) == limit:
            break
    return found


def _tenant_of(record: LogRecord) -> str:
    return peek(record.value or b"", headers_of(record)).get("tenant", "default")[:100]


def _described(letter: Json, topics: Topics) -> Json:
    name = peek(letter["original"].encode()).get("type")
    model = find_type(name or topics.type_of.get(str(letter["source"].get("topic")), ""))
    return letter | {"event_type": model.TYPE if model else None}
