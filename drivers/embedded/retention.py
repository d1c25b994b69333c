"""Taking records out of the log: by their age, and when the person whom they name is erased.

A replay cannot pass such a gap, so the state is then kept as the snapshot that it starts from.
"""

import orjson

from habitus.engine.records import LogRecord
from habitus.engine.topics import Topics
from habitus.schemas.decode import peek
from habitus.schemas.erasure import UserErased
from habitus.schemas.outputs import Notification, RuleCommand
from habitus.service.erasure import people_in_output, people_named
from habitus.storage.sqlite.log import SqliteLog
from habitus.storage.sqlite.state import SqliteStore

_STOP_KEPT_MS = 10 * 60_000  # for a waiting step to hear that it must stop


def trim(store: SqliteStore, before: int, now: int) -> None:
    log = SqliteLog(store.connection)
    last = log.last_to_trim(before, now) or 0
    if last > store.installation().snapshot_position:
        store.take_snapshot()
    log.trim(last, now)
    store.forget_seen(before)


def erase(store: SqliteStore, topics: Topics, event: UserErased, position: int, now: int) -> None:
    """The erasure is at `position`, and what follows it in the log are its own outputs."""
    log = SqliteLog(store.connection)
    commands, notifications = (topics.output_of[kind.TYPE] for kind in (RuleCommand, Notification))
    for entry in log.that_may_name(event.user_id):
        record, is_own = entry.record, entry.position > position
        if is_own and record.topic == commands:
            log.expire(record, now + _STOP_KEPT_MS)
        elif is_own and record.topic == notifications and log.has_webhook():
            pass  # its receiver has copies of its own to erase
        elif _names(record, event.tenant, event.user_id):
            log.remove(record)
    store.connection.execute("DELETE FROM copies")
    store.take_snapshot()


def _names(record: LogRecord, tenant: str, person: str) -> bool:
    headers = {name: value for name, value in record.headers if value is not None}
    if peek(record.value, headers).get("tenant", "default")[:100] != tenant:
        return False
    if record.key == person.encode():
        return True
    people = people_in_output({"original": record.value.decode(errors="replace")})
    try:
        content = orjson.loads(record.value)
    except orjson.JSONDecodeError:
        return person in people
    if isinstance(content, dict) and isinstance(original := content.get("original"), str):
        people |= people_in_output({"original": original})
    return person in people | people_named(content)
