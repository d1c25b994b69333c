"""Checking a file's fingerprints against its log.

The log keeps no repeat, and loses a record and its fingerprint together. So each input in it has a
row in `seen` that names it, unless it has a dead letter. That holds whatever the state was switched
to, and for the records before the snapshot too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import orjson

from habitus.drivers.embedded.rebuilding import SQL
from habitus.drivers.embedded.retention import LOOSEST
from habitus.drivers.embedded.writer import TOPICS, engine_config
from habitus.drivers.replay.differences import Difference, seen_difference
from habitus.engine.dispatch import Dispatcher
from habitus.engine.ordering import read_record
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.rules import ADMIN
from habitus.storage.sqlite.backup import value
from habitus.storage.sqlite.file import statements
from habitus.storage.sqlite.log import Entry, SqliteLog
from habitus.storage.sqlite.state import LANE, SqliteStore


class SeenRow(NamedTuple):
    at: int
    offset: int
    topic: str


def seen_differences(frozen: SqliteStore) -> Iterator[Difference]:
    """`frozen` is a scratch copy of the file."""
    run = frozen.connection.execute
    _work_out_expected(frozen)
    for fingerprint, *row, is_applied_again in run(SQL["seen_differences"]):
        live, expected = (None if r[0] is None else SeenRow(*r) for r in (row[:3], row[3:]))
        if live and not expected and _may_be_an_erased_users(frozen, live):
            continue
        if expected and not live and _may_be_rewritten(frozen, expected):
            continue
        difference = seen_difference(fingerprint, live, expected)
        yield difference._replace(fault="twice", fields=[]) if is_applied_again else difference


def _work_out_expected(frozen: SqliteStore) -> None:
    connection, log = frozen.connection, SqliteLog(frozen.connection)
    for statement in statements(SQL["create_expected"]):
        connection.execute(statement)
    config = engine_config(LOOSEST, clock=False, cache_rows=0)
    dispatcher = Dispatcher(config, frozen.already_seen)
    for page in _pages(log, [TOPICS.output_of[DeadLetter.TYPE]]):
        sources = (orjson.loads(entry.record.value)["source"] for entry in page)
        refused = [(one["offset"],) for one in sources if one.get("topic") == TOPICS.events]
        connection.executemany("INSERT OR IGNORE INTO refused VALUES (?)", refused)
    for page in _pages(log, [TOPICS.events, TOPICS.inbox["user"]]):
        decoded = (read_record(one.record, TOPICS, LOOSEST) for one in page if one.policy)
        for one in dispatcher.route(LANE, list(filter(None, decoded))):
            if one.fingerprint is not None:
                record = one.decoded.record
                place = record.timestamp, record.offset, record.topic
                connection.execute(SQL["expect"], (one.fingerprint, *place, TOPICS.events))


def _pages(log: SqliteLog, topics: list[str]) -> Iterator[list[Entry]]:
    page, position = log.page_after(0, topics)
    while page:
        yield page
        page, position = log.page_after(position, topics)


def _may_be_an_erased_users(frozen: SqliteStore, row: SeenRow) -> bool:
    """An erasure takes their records out of the log, and leaves the fingerprints."""
    log = SqliteLog(frozen.connection)
    if not frozen.installation().erasures or row.topic != TOPICS.events:
        return False
    if not 0 <= row.offset < log.held(row.topic)[1]:
        return False
    return not log.page_of(row.topic, row.offset, row.offset + 1) or _may_be_rewritten(frozen, row)


def _may_be_rewritten(frozen: SqliteStore, row: SeenRow) -> bool:
    """An erased user's change of a shared rule stays in the log, as `admin`'s."""
    known = frozen.installation()
    arguments = row.topic, row.offset, ADMIN.encode(), known.snapshot_position
    return bool(known.erasures and value(frozen, SQL["has_key_through"], *arguments))
