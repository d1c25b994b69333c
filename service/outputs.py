"""A tenant's outputs, read from the end of their topic backward."""

from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

from habitus.engine.records import LogRecord
from habitus.engine.topics import Topics
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import Output
from habitus.schemas.times import parse_time
from habitus.service.erasure import Erasures, deciders_in, people_in_output
from habitus.service.session import Session

_FIRST_STRIDE, _LONGEST_STRIDE = 600, 40_000  # records, over all partitions and tenants


class _Found(NamedTuple):
    place: tuple[int, int, int]  # the record's time, partition and offset
    people: set[str]
    time: int
    shown: Json


async def latest(
    session: Session,
    kind: type[Output],
    select: Callable[[Json], Json | None],
    limit: int,
    *,
    user_id: str | None = None,
    since: int = 0,
    depth: int | None = None,
    unique: bool = False,
) -> list[Json]:
    """What `select` makes of each output, newest first, and nothing from before an erasure.

    Only the last `depth` records are read, if that is given. With `unique`, no more than `limit`
    outputs can be selected, so the reading ends when they are found.
    """
    topic = Topics(session.settings.topic_prefix).output_of[kind.TYPE]
    unread = dict(await session.backend.log.held([topic], user_id))
    found: dict[str, _Found] = {}  # by id: a worker may send an output again after a crash
    stride = depth or _FIRST_STRIDE
    while unread := {tp: span for tp, span in unread.items() if span[0] < span[1]}:
        each = max(1, stride // len(unread))
        spans = {tp: (max(first, end - each), end) for tp, (first, end) in unread.items()}
        unread = {tp: (unread[tp][0], first) for tp, (first, _) in spans.items()}
        new: dict[str, _Found] = {}
        async with aclosing(session.backend.log.read_spans(spans)) as records:
            async for record in records:
                if record.timestamp < since:
                    unread.pop((topic, record.partition), None)
                elif (output := _read(record, kind, session.tenant, user_id)) is not None:
                    place = record.timestamp, record.partition, record.offset
                    if (shown := select(output)) is not None:
                        people, time = people_in_output(output), parse_time(output["time"])
                        new.setdefault(output["id"], _Found(place, people, time, shown))
        named = {p for one in new.values() for p in (*one.people, *deciders_in(one.shown))}
        erasures = await Erasures.among(session, named)
        found |= {
            output_id: one._replace(shown=erasures.strike(one.shown, one.time, one.place[0]))
            for output_id, one in new.items()
            if not erasures.hide(one.people, one.time, one.place[0])
        }
        if depth or (unique and len(found) >= limit):
            break
        counts = Counter(one.place[1] for one in found.values())
        unread = {tp: span for tp, span in unread.items() if counts[tp[1]] < limit}
        stride = min(stride * 8, _LONGEST_STRIDE)
    return [one.shown for one in sorted(found.values(), reverse=True)[:limit]]


def _read(record: LogRecord, kind: type[Output], tenant: str, user_id: str | None) -> Json | None:
    """None also for a record that habitus did not write."""
    try:
        output = kind.model_validate_json(record.value or b"")
        if output.tenant != tenant or user_id not in (None, getattr(output, "user_id", None)):
            return None
        parse_time(output.time)
    except ValueError:
        return None
    return output.model_dump(exclude_unset=True)
