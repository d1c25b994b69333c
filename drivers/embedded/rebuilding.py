"""Building a state again from a file's log, and carrying out the erasures that it has missed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from heapq import merge
from itertools import groupby
from operator import attrgetter
from typing import Any

import orjson

from habitus.drivers.embedded import retention
from habitus.drivers.embedded.writer import TOPICS, engine_config
from habitus.drivers.replay.context import Report
from habitus.drivers.replay.erasures import NAMING_OTHERS, Tombstone, erase_again
from habitus.drivers.replay.history import Doubts, judge_settings
from habitus.engine.engine import Engine
from habitus.engine.interfaces import Commit, NullLog
from habitus.engine.ordering import read_record
from habitus.engine.recorded import key_id, policy_of, policy_with
from habitus.engine.records import DecodedRecord, LaneBatch
from habitus.memory.erasure.tombstones import TOMBSTONES, pseudonym
from habitus.schemas.erasure import UserErased
from habitus.schemas.errors import HabitusError
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.service.erasure import people_in_output
from habitus.storage.sql import read_queries
from habitus.storage.sqlite.backup import Scratch, value
from habitus.storage.sqlite.log import Entry, SqliteLog
from habitus.storage.sqlite.queries import run_query
from habitus.storage.sqlite.state import LANE, SqliteStore

SQL = read_queries(__package__, "maintenance.sql")
_TRIMMED = "the log no longer has all the records since then, which have passed the retention"
ERASED = "a user has been erased since then, and the records that named them are gone"
_INPUTS = [TOPICS.events, TOPICS.inbox["user"]]
Row = tuple[Any, ...]  # of the table `state`


class Rebuilt:
    """A state in a scratch database, which reflects the log through `position`."""

    def __init__(self, store: SqliteStore, position: int, settings: Settings, doubts: Doubts):
        self.position, self.doubts, self.records = position, doubts, 0
        self._store, self._settings = _StateOnly.over(store), settings
        self._engine: tuple[str, Engine, Policy] | None = None  # with its settings' digest

    @classmethod
    @contextmanager
    def starting_from(
        cls, rows: Iterable[Row], position: int, settings: Settings, doubts: Doubts
    ) -> Iterator["Rebuilt"]:
        with Scratch.of(None) as store:
            store.connection.executemany(SQL["add_row"], rows)
            yield cls(store, position, settings, doubts)

    def rows(self) -> Iterator[Row]:
        return self._store.connection.execute(SQL["rows"])

    def catch_up(self, live: SqliteStore, progress: Report) -> None:
        log, installation = SqliteLog(live.connection), live.installation()
        self._store.connection.execute(SQL["set_hash_key"], (installation.hash_key,))
        if self.position < value(live, "SELECT trimmed_through FROM installation"):
            self.doubts.gap(_TRIMMED)
        # Every erasure takes a snapshot. It goes first, or it would take what was done since.
        if self.position < installation.snapshot_position and redo_erasures(
            self._store, live, self._settings
        ):
            self._engine = None
            self.doubts.gap(ERASED)
        total = self.records + value(live, SQL["inputs_after"], self.position)
        while True:
            page, self.position = log.page_after(self.position, _INPUTS)
            if not page:
                return
            for digest, entries in groupby(page, attrgetter("policy")):
                if digest is not None:
                    self._apply(live, digest, list(entries))
            progress("Replaying", self.records, total)

    def differing_from(self, live: SqliteStore) -> Iterator[tuple[Row, Row | None, Row | None]]:
        """Each address at which the two differ, with the live row and the rebuilt one."""
        sides = (
            ((row[:5], 0, row) for row in live.connection.execute(SQL["rows"])),
            ((row[:5], 1, row) for row in self.rows()),
        )
        for address, found in groupby(merge(*sides), lambda one: one[0]):
            pair = {side: row for _, side, row in found}
            if pair.get(0) != pair.get(1):
                yield address, pair.get(0), pair.get(1)

    def _apply(self, live: SqliteStore, digest: str, entries: list[Entry]) -> None:
        if self._engine is None or self._engine[0] != digest:
            recorded = orjson.loads(value(live, SQL["policy"], digest))
            judge_settings(recorded, own := policy_in(live, self._settings), self.doubts)
            config = engine_config(
                policy_of(recorded, own),
                clock=recorded["clock_enabled"],
                cache_rows=self._settings.cache_rows,
            )
            engine = Engine(self._store, NullLog(), replace(config, replaying=True))
            self._engine = digest, engine, config.policy
        _, engine, policy = self._engine
        decoded = filter(None, (read_record(one.record, TOPICS, policy) for one in entries))
        for batch in _without_repeats(decoded):
            engine.run({LANE: LaneBatch.of(batch, {})})
        self.records += len(entries)


class _StateOnly(SqliteStore):
    """The log keeps no repeat, so nothing in it is one."""

    @classmethod
    def over(cls, store: SqliteStore) -> "_StateOnly":
        return cls(store._file, store.connection)

    def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        return set()

    def commit(self, commit: Commit) -> None:
        super().commit(Commit({}, commit.rows, []))


def _without_repeats(decoded: Iterable[DecodedRecord]) -> Iterator[list[DecodedRecord]]:
    """Within one batch, the engine would drop an id that was forgotten and then used again."""
    batch: dict[object, DecodedRecord] = {}
    for one in decoded:
        name = (one.event.tenant, one.event.user_id, one.event.id) if one.event else object()
        if name in batch:
            yield list(batch.values())
            batch = {}
        batch[name] = one
    if batch:
        yield list(batch.values())


def policy_in(store: SqliteStore, settings: Settings) -> Policy:
    return policy_with(settings, store.installation().hash_key)


def check_hash_key(store: SqliteStore, settings: Settings) -> None:
    """Under another, a state would be of no use, and no erasure would match."""
    if value(store, SQL["last_key_id"]) not in (None, key_id(policy_in(store, settings))):
        raise HabitusError("HABITUS_HASH_KEY: is not the one that the file was last used with")


def redo_erasures(store: SqliteStore, other: SqliteStore, settings: Settings) -> int:
    """Erase from all of `store` whoever `other` has erased and it has not. Says how many."""
    own, theirs = policy_in(store, settings), policy_in(other, settings)
    have, missed = _tombstones(store), list[tuple[Tombstone, str | None]]()
    wanted = {one: at for one, at in _tombstones(other).items() if have.get(one, at - 1) < at}
    names = {
        pseudonym(theirs, tenant, name): name
        for tenant in {tenant for tenant, _ in wanted}
        for name in _people(store, tenant)
    }
    for (tenant, digest), at in wanted.items():
        if (name := names.get(digest)) is not None:
            digest = pseudonym(own, tenant, name)
        elif key_id(own) != key_id(theirs):
            continue  # under another key, it names nobody here
        if have.get((tenant, digest), at - 1) < at:
            missed.append((Tombstone(tenant, digest, at), name))
    erase_again(_StateOnly.over(store), own, 1, missed)
    end = SqliteLog(store.connection).last_position()
    for stone, name in missed:
        if name is not None:
            event = UserErased(id="", time=0, tenant=stone.tenant, user_id=name)
            retention.erase(store, TOPICS, event, end, stone.at)
    if missed:
        store.take_snapshot()
    return len(missed)


def _tombstones(store: SqliteStore) -> dict[tuple[str, str], int]:
    """Each person's latest, by tenant and digest."""
    rows = store.connection.execute(SQL["rows_of_kind"], (TOMBSTONES.kind,))
    return dict(sorted(((tenant, key), TOMBSTONES.decode(body).at) for tenant, key, body in rows))


def _people(store: SqliteStore, tenant: str) -> set[str]:
    """Whatever may be a person's name, in the state, the tables beside it and the log."""
    run = store.connection.execute
    found = {name for (name,) in run(SQL["people"], (tenant, orjson.dumps(NAMING_OTHERS).decode()))}
    found |= {name for name, _ in run_query(store.connection, "named_in_tables", tenant)}
    for key, text in run("SELECT key, value FROM log"):
        original = text.decode(errors="replace")
        found |= people_in_output({"user_id": key and key.decode(), "original": original})
    return found - {""}
