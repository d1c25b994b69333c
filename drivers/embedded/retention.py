"""Taking records out of the log: by their age, and when the person whom they name is erased.

A replay cannot pass such a gap, so the state is then kept as the snapshot that it starts from.

Two things outlast an erasure: for ten minutes, the `stop` for each step that was waiting; and, if a
webhook has ever been fed from the file, the erasure's own notification, until its retention ends.
A change of a shared rule or of a pause stays, as `admin`'s, so that an older backup can catch up.
"""

from sqlite3 import Connection
from typing import Any

import msgspec
import orjson
from msgspec.structs import replace

from habitus.engine.interfaces import Commit
from habitus.engine.ordering import read_record
from habitus.engine.records import LogRecord, headers_of
from habitus.engine.topics import Topics
from habitus.memory.erasure.tombstones import outlasts_its_author
from habitus.memory.kernel.tables import Table, encode
from habitus.memory.rules.questions import QUESTIONS, Question
from habitus.memory.rules.waiters import WAITERS
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Event, TenantEvent
from habitus.schemas.erasure import UserErased
from habitus.schemas.errors import Unavailable
from habitus.schemas.outputs import Notification, RuleChanged, RuleCommand
from habitus.schemas.policy import Policy
from habitus.schemas.rules import ADMIN, RuleSaved
from habitus.schemas.times import format_time
from habitus.service.erasure import people_in_output, people_in_text, people_named, struck
from habitus.storage.sqlite.file import SqliteFile
from habitus.storage.sqlite.log import Entry, SqliteLog
from habitus.storage.sqlite.queries import run_query
from habitus.storage.sqlite.state import SqliteStore

_STOP_KEPT_MS = 10 * 60_000  # for a waiting step to hear that it must stop
_TRIMMED_AT_ONCE = 2000  # records
_SHOWING: dict[str, Table[Any]] = {table.kind: table for table in (QUESTIONS, WAITERS)}
# Its first line of conditions is that of the index `snapshot_shown`. A waiter changes its group.
_NO_LONGER_SHOWN = """
    SELECT rowid, kind, body FROM snapshot AS old
    WHERE kind IN ('question', 'waiter') AND instr(body, '"shown":')
      AND tenant = ? AND owner = ? AND NOT EXISTS (
        SELECT 1 FROM state
        WHERE (tenant, kind, owner, key) = (old.tenant, old.kind, old.owner, old.key)
          AND (old.kind = 'waiter' OR grp = old.grp))"""
LOOSEST = Policy(max_event_bytes=4 << 20, max_event_depth=200)  # reads whatever was once applied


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


def forget_shown(connection: Connection, commit: Commit) -> None:
    """Take what closed questions showed out of the snapshot, which may outlast their events.

    A replay ends in the same state, as the log goes on to close them.
    """
    gone = {row.address[1:3] for row in commit.rows if not row.body and row.address[0] in _SHOWING}
    for tenant, owner in gone:
        for row_id, kind, body in connection.execute(_NO_LONGER_SHOWN, (tenant, owner)).fetchall():
            row = _SHOWING[kind].decode(body)
            if isinstance(row, Question):
                row.shown = None
            else:
                row.terms = [replace(terms, shown={}) for terms in row.terms]
            update = "UPDATE snapshot SET body = ? WHERE rowid = ?"
            connection.execute(update, (encode(row).decode(), row_id))


def erase(store: SqliteStore, topics: Topics, event: UserErased, position: int, now: int) -> None:
    """The erasure is at `position`, and what follows it in the log are its own outputs."""
    log = SqliteLog(store.connection)
    commands, notifications = (topics.output_of[kind.TYPE] for kind in (RuleCommand, Notification))
    kept = _hand_over_shared_changes(log, topics, event)
    for entry in log.that_may_name(event.user_id):
        record, is_own = entry.record, entry.position > position
        if is_own and record.topic == commands:
            log.expire(record, now + _STOP_KEPT_MS)
        elif is_own and record.topic == notifications and log.has_webhook():
            pass  # its receiver has copies of its own to erase
        elif entry.position not in kept and _names(record, topics, event.tenant, event.user_id):
            log.remove(record)
        elif record.topic in topics.outputs:
            _strike_approver(log, record, event)
    store.connection.execute("DELETE FROM copies")
    store.take_snapshot()
    for query in ("leave_queue", "forget_user", "forget_deliveries"):
        run_query(store.connection, query, event.tenant, event.user_id)
    run_query(store.connection, "end_empty_lines")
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


def _strike_approver(log: SqliteLog, record: LogRecord, erased: UserErased) -> None:
    """Another's command or question stays: a step or a receiver may have yet to read it."""
    output = orjson.loads(record.value)
    if output["tenant"] == erased.tenant and (left := struck(output, [erased.user_id])) != output:
        log.rewrite(record, (record.key or b"").decode(), orjson.dumps(left))


def _hand_over_shared_changes(log: SqliteLog, topics: Topics, erased: UserErased) -> set[int]:
    """Returns their positions. A rule's change counts only once its `rule-changed` is found."""
    author, kept = (erased.tenant, erased.user_id), set[int]()
    confirming = (RuleChanged.TYPE, *author)  # its topic has other outputs too
    unconfirmed: dict[str, tuple[Entry, Event]] = {}
    for entry in log.that_may_name(erased.user_id):
        record, change = entry.record, None
        if record.topic == topics.output_of[RuleChanged.TYPE]:
            output = orjson.loads(record.value)
            if (output["type"], output["tenant"], output.get("user_id")) == confirming:
                change = unconfirmed.pop(output["caused_by"], None)
            if change and isinstance(change[1], RuleSaved):  # an id may derive from the author's
                change[1].rule |= {"id": output["rule"]["id"], "user_id": None}
        elif entry.policy is not None and (event := _shared_change(record, topics, author)):
            if isinstance(event, TenantEvent):
                change = entry, event
            else:
                unconfirmed[event.id] = entry, event
        if change is not None:
            log.rewrite(change[0].record, ADMIN, _as_admins(change[1]))
            kept.add(change[0].position)
    return kept


def _shared_change(record: LogRecord, topics: Topics, author: tuple[str, str]) -> Event | None:
    decoded = read_record(record, topics, LOOSEST)
    event = decoded.event if decoded else None
    is_theirs = event is not None and (event.tenant, event.user_id) == author
    return event if event and is_theirs and outlasts_its_author(event) else None


def _as_admins(event: Event) -> bytes:
    plain = replace(event, user_id=ADMIN, uow_id=None, agent_id=None, actor_id=None, context=None)
    return orjson.dumps(msgspec.to_builtins(plain) | {"time": format_time(event.time)})


def _names(record: LogRecord, topics: Topics, tenant: str, person: str) -> bool:
    if peek(record.value, headers_of(record)).get("tenant", "default")[:100] != tenant:
        return False
    if record.topic == topics.events and record.key == person.encode():  # else it may be a role
        return True
    people = people_in_text(record.value.decode(errors="replace"))
    try:
        content = orjson.loads(record.value)
    except orjson.JSONDecodeError:
        return person in people
    if isinstance(content, dict) and isinstance(original := content.get("original"), str):
        people |= people_in_output({"original": original})
    return person in people | people_named(content)
