"""Sending refused events again. One that has been applied is a repeat, and changes nothing."""

from typing import Literal

import orjson
from pydantic import Field

from habitus.engine.publishing import Outgoing
from habitus.engine.receipts import Outcome
from habitus.engine.records import LogRecord, headers_of
from habitus.engine.topics import DEFAULT_TIME, Topics
from habitus.schemas.cloud_events import CLOUD_HEADERS, has_attributes
from habitus.schemas.decode import decode_event, read_fields
from habitus.schemas.envelope import Event, Json, Model
from habitus.schemas.errors import Reason, Refusal
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.steps import DecisionMade
from habitus.schemas.times import parse_time
from habitus.service.access import audit
from habitus.service.access.answers import as_relayed
from habitus.service.dead_letters import original_bytes, originals, source_of, with_ids
from habitus.service.session import Session

_AT_ONCE = 200


class Resent(Model):
    """What came of one letter. `outputs` are all that its event caused."""

    letter_id: str
    outcome: Literal["applied", "repeat", "refused", "lost", "not_an_event"]
    detail: str
    reason: Reason | None = None
    outputs: list[Json] = Field(default_factory=list)


async def resend(session: Session, letters: list[Json], body: bytes | None = None) -> list[Resent]:
    """The letters come newest first, as they are listed, and are sent and answered oldest first.

    `body` takes the place of the original.
    """
    oldest_first, results = letters[::-1], []
    tried: dict[tuple[str, str, int], Resent] = {}
    for first in range(0, len(letters), _AT_ONCE):
        results += await _resend_page(session, oldest_first[first : first + _AT_ONCE], body, tried)
    return results


async def _resend_page(
    session: Session,
    letters: list[Json],
    body: bytes | None,
    tried: dict[tuple[str, str, int], Resent],
) -> list[Resent]:
    """An event that is refused again has two letters, and is `tried` once for both."""
    records = await originals(session, letters)
    if cut := [x["id"] for x in letters if x["truncated"] and x["id"] not in records]:
        uncut = {x["id"]: x for x in await with_ids(session, cut)}  # a listing shortens them
        letters = [uncut.get(x["id"], x) for x in letters]
    prepared = {x["id"]: _prepare(session, x, records.get(x["id"]), body) for x in letters}
    ready = {i: one for i, one in prepared.items() if not isinstance(one, Resent)}
    identities = {i: (e.user_id, e.id, hash(sent.raw)) for i, (e, sent) in ready.items()}
    firsts = {key: i for i, key in reversed(identities.items()) if key not in tried}
    sending = [i for i, key in identities.items() if firsts.get(key) == i]
    for result in await _send(session, {i: ready[i] for i in sending}):
        tried[identities[result.letter_id]] = result
    return [
        one if isinstance(one, Resent) else _for_letter(tried[identities[letter_id]], letter_id)
        for letter_id, one in prepared.items()
    ]


def _for_letter(result: Resent, letter_id: str) -> Resent:
    if result.letter_id == letter_id:
        return result
    if result.outcome == "applied":
        return _judge(letter_id, Outcome([], repeat=True))
    return result.model_copy(update={"letter_id": letter_id, "outputs": []})


def _prepare(
    session: Session, letter: Json, record: LogRecord | None, body: bytes | None
) -> tuple[Event, Outgoing] | Resent:
    """What cannot even be decoded is not sent, since that would only make another letter."""
    topics, letter_id = Topics(session.settings.topic_prefix), letter["id"]
    if (source := source_of(letter, topics)) is None:
        detail = "the workers refused a message of their own, which cannot be sent again"
        return Resent(letter_id=letter_id, outcome="not_an_event", detail=detail)
    if record is None and body is None and letter["truncated"]:
        name = session.backend.log.name
        detail = f"{name} no longer has the event, and the letter has only its start"
        return Resent(letter_id=letter_id, outcome="lost", detail=detail)
    time = parse_time(letter["time"])
    found = headers_of(record) if record else {}
    headers = {n: v for n, v in found.items() if n in CLOUD_HEADERS and has_attributes(found)}
    raw = (record.value or b"") if record else original_bytes(letter)
    try:
        if body is not None:
            raw, headers = _corrected(body, headers, session.tenant), {}
        topic_type = topics.type_of.get(source.topic)
        event = decode_event(
            raw, session.settings, time=time, topic_type=topic_type, headers=headers
        )
        if event.tenant != session.tenant:
            raise Refusal("invalid_event", "tenant: is not that of the dead letter")
    except Refusal as no:
        return Resent(letter_id=letter_id, outcome="refused", reason=no.reason, detail=no.detail)
    if isinstance(event, DecisionMade):
        raw, headers = orjson.dumps(as_relayed(session.who, read_fields(raw, headers))), {}
    return event, Outgoing(raw, event.user_id, event.TYPE, {**headers, DEFAULT_TIME: b"%d" % time})


def _corrected(body: bytes, headers: dict[str, bytes], tenant: str) -> bytes:
    """What it leaves out of its tenant, or of a CloudEvent's headers, is as it was."""
    inherited = read_fields(b"{}", headers)
    return orjson.dumps({**inherited, "tenant": tenant, **read_fields(body)})


async def _send(session: Session, ready: dict[str, tuple[Event, Outgoing]]) -> list[Resent]:
    if not ready:
        return []
    database = session.backend.store.database
    entries = [_entry(letter_id, event) for letter_id, (event, _) in ready.items()]
    rows = await audit.record(database, session.who, entries)
    outcomes = await session.backend.publisher.apply([sent for _, sent in ready.values()])
    results = [_judge(*pair) for pair in zip(ready, outcomes, strict=True)]
    settled: dict[int, audit.Outcome] = {
        row: "refused" if result.outcome == "refused" else "applied"
        for row, result in zip(rows, results, strict=True)
    }
    await audit.settle(database, settled)
    return results


def _entry(letter_id: str, event: Event) -> audit.Entry:
    target = f"letter_id={letter_id} type={event.TYPE}"
    person = event.person if isinstance(event, DecisionMade) else None
    return audit.Entry(event.tenant, "dead-letter-resent", target, event.user_id, event.id, person)


def _judge(letter_id: str, outcome: Outcome) -> Resent:
    if outcome.repeat:
        detail = "an event of this id had been applied already"
        return Resent(letter_id=letter_id, outcome="repeat", detail=detail)
    for output in outcome.outputs:
        if output["type"] == DeadLetter.TYPE:
            reason, detail = output["reason"], output["detail"]
            return Resent(letter_id=letter_id, outcome="refused", reason=reason, detail=detail)
    detail = f"caused {len(outcome.outputs)} output{'s' * (len(outcome.outputs) != 1)}"
    return Resent(letter_id=letter_id, outcome="applied", detail=detail, outputs=outcome.outputs)
