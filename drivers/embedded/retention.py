"""Taking records out of the log: by their age, and when the person whom they name is erased.

A replay cannot pass such a gap, so the state is then kept as the snapshot that it starts from.

Two things outlast an erasure: for ten minutes, the `stop` for each step that was waiting; and, if a
webhook has ever been fed from the file, the erasure's own notification, until its retention ends.
"""

import orjson

from habitus.engine.records import LogRecord, headers_of
from habitus.engine.topics import Topics
from habitus.schemas.decode import peek
from habitus.schemas.erasure import UserErased
from habitus.schemas.errors import Unavailable
from habitus.schemas.outputs import Notification, RuleCommand
from habitus.service.erasure import people_in_output, people_named
from habitus.storage.sqlite.file import SqliteFile
from habitus.storage.sqlite.log import SqliteLog
from habitus.storage.sqlite.queries import run_query
from habitus.storage.sqlite.state import SqliteStore

_STOP_KEPT_MS = 10 * 60_000  # for a waiting step to hear that it must stop
_TRIMMED_AT_ONCE = 2000  # records


def trim(store: SqliteStore, before: int, now: int) -> None:
    """Only the oldest, if there are many: steps wait while it lasts."""
    log = SqliteLog(store.connection)
    if (time := log.time_of_oldest(skipping=_TRIMMED_AT_ONCE)) is not None:
        before = min(before, time + 1)
    last = log.last_to_trim(before, now) or 0
    if last > store.installation().snapshot_position:
        store.take_snapshot()
    if log.has_expired(now):
        store.note_erasure()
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
        elif _names(record, topics, event.tenant, event.user_id):
            log.remove(record)
    store.connection.execute("DELETE FROM copies")
    store.take_snapshot()
    for query in ("leave_queue", "forget_user"):
        run_query(store.connection, query, event.tenant, event.user_id)
    store.note_erasure()


def wipe(file: SqliteFile, seconds: float) -> None:
    """Leave nothing of what was deleted in the file's bytes. Whatever cannot be done now, as when a
    reader stays for longer than `seconds`, is done by the next call in any process."""
    with file.reading() as connection:
        known = SqliteStore(file, connection).installation()
    if known.vacuumed < known.erasures:
        try:
            file.vacuum()
        except Unavailable as error:
            raise Unavailable(f"an erasure is made, but not yet overwritten: {error}") from error
        with file.writing() as connection:
            SqliteStore(file, connection).note_vacuum(known.erasures)
    file.scrub(seconds)


def _names(record: LogRecord, topics: Topics, tenant: str, person: str) -> bool:
    if peek(record.value, headers_of(record)).get("tenant", "default")[:100] != tenant:
        return False
    if record.topic == topics.events and record.key == person.encode():  # else it may be a role
        return True
    people = people_in_output({"original": record.value.decode(errors="replace")})
    try:
        content = orjson.loads(record.value)
    except orjson.JSONDecodeError:
        return person in people
    if isinstance(content, dict) and isinstance(original := content.get("original"), str):
        people |= people_in_output({"original": original})
    return person in people | people_named(content)
