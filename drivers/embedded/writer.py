"""The engine on the file. Events, all that they cause and their outputs are one transaction."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from habitus.drivers.embedded import retention
from habitus.engine import metrics
from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.interfaces import Commit
from habitus.engine.ordering import read_record
from habitus.engine.outbox import render
from habitus.engine.publishing import Outgoing
from habitus.engine.receipts import Outcome, Receipt, listener_of
from habitus.engine.recorded import policy_with, recorded_settings
from habitus.engine.records import DecodedRecord, LaneBatch, LogRecord, position_of
from habitus.engine.ticks import punctual_rows, tick_message
from habitus.engine.topics import WAIT, Topics
from habitus.memory.guidance.records import WORKFLOWS
from habitus.schemas.clock import wall_clock
from habitus.schemas.erasure import UserErased
from habitus.schemas.errors import Misconfigured
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.partitions import Position
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.schemas.times import DAY, format_time
from habitus.storage.sqlite.file import SqliteFile
from habitus.storage.sqlite.log import SqliteLog
from habitus.storage.sqlite.state import LANE, SqliteStore

TOPICS = Topics("habitus.")
SCRUB_SECONDS = 5
_EVENTS_A_TRANSACTION = 200
# In ms. Every ending makes its workflow due, and a search for conditions reads the whole window.
_PATIENCE = {WORKFLOWS.kind: 1000}
_decode_receipt = msgspec.json.Decoder(Receipt).decode


class Applied(NamedTuple):
    position: Position
    outcome: Outcome
    is_erasure: bool = False


def engine_config(policy: Policy, *, clock: bool, cache_rows: int) -> EngineConfig:
    return EngineConfig(policy, TOPICS, 1, clock, cache_rows, loopback=True, most_output=math.inf)


class _Outputs:
    """The engine's event log. It appends in the commit's own transaction, so needs no outbox."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self.log = connection, SqliteLog(connection)
        self.has_set_alarm = False
        self.outcomes: dict[int, Outcome] = {}  # by the offset of their event

    def send(self, commit: Commit) -> None:
        step = commit.progress[LANE]
        outputs, receipts = render(commit.items[LANE], commit.originals, TOPICS)
        self.log.append(
            [
                LogRecord(one.topic, 0, 0, step.through, one.value, one.key.encode())
                for one in outputs
            ]
        )
        for receipt in (_decode_receipt(one.value) for one in receipts):
            outcome = Outcome([], receipt.repeat)
            offset = int(listener_of(receipt.ticket))
            self.outcomes.setdefault(offset, outcome).outputs.extend(receipt.outputs)
        for record in () if step.ranges else commit.originals.values():
            self.log.leave_out_of_replay(record)
        retention.forget_shown(self._connection, commit)
        metrics.record_commit(commit)
        self.has_set_alarm |= any(row.due is not None for row in punctual_rows(commit))


class _CachedEngine:
    """An engine, for as long as its cache holds: until another process has written to the file."""

    def __init__(self, store: SqliteStore, settings: Settings) -> None:
        self._store, self._outputs = store, _Outputs(store.connection)
        self._log, self._clock = self._outputs.log, settings.clock_enabled
        self._cut_bytes = settings.cut_bytes
        self._policy = policy_with(settings, store.installation().hash_key)
        self._digest = self._log.record_policy(recorded_settings(settings, self._policy))
        config = engine_config(self._policy, clock=self._clock, cache_rows=settings.cache_rows)
        self._engine = Engine(store, self._outputs, config)
        self._engine.progress = {LANE: store.progress()}

    def holds_in(self, store: SqliteStore) -> bool:
        own, stored = self._engine.progress[LANE], store.progress()
        unchanged = (own.epoch, own.batch) == (stored.epoch, stored.batch)
        return unchanged and store.connection is self._store.connection

    def has_set_alarm(self) -> bool:
        """Since this was last asked."""
        answer, self._outputs.has_set_alarm = self._outputs.has_set_alarm, False
        return answer

    def tick(self, patience: Mapping[str, int] | None = None) -> int:
        """If anything is due. Returns the log's time, which never goes back."""
        last = self._engine.progress[LANE].through
        now = max(wall_clock(), last)
        if self._clock and self._store.has_due_rows(now, patience):
            now = max(now, last + 1)  # a tick's id is its time
            record = LogRecord(TOPICS.inbox["user"], 0, 0, now, tick_message(now))
            self._log.append([record], self._digest)
            self._run([DecodedRecord(record, {})])
        return now

    def apply(self, events: Sequence[Outgoing], now: int) -> list[Applied]:
        """The first of them, at least. An erasure goes alone, as it changes the log before it."""
        records: list[LogRecord] = []
        decoded: list[DecodedRecord] = []
        for record in (_as_record(event, now, self._cut_bytes) for event in events):
            one = read_record(record, TOPICS, self._policy)
            if one is not None and isinstance(one.event, UserErased):
                return self._apply(records, decoded) if records else [self._erase(one, one.event)]
            records.append(record)
            decoded += [one] if one else []
        return self._apply(records, decoded)

    def _erase(self, decoded: DecodedRecord, event: UserErased) -> Applied:
        position = self._log.last_position() + 1
        (applied,) = self._apply([decoded.record], [decoded])
        if not _took_effect(applied.outcome):
            return applied
        retention.erase(self._store, TOPICS, event, position, decoded.record.timestamp)
        return applied._replace(is_erasure=True)

    def _apply(self, records: list[LogRecord], decoded: list[DecodedRecord]) -> list[Applied]:
        self._log.append(records, self._digest)
        for one in decoded:
            one.headers[WAIT] = b"%d:0" % one.record.offset
        if decoded:
            self._run(decoded)
        applied = []
        for record in records:
            outcome = self._outputs.outcomes.pop(record.offset, None) or Outcome([], repeat=False)
            if outcome.repeat:
                self._log.remove(record)
            applied.append(Applied(position_of(record), outcome))
        return applied

    def _run(self, decoded: list[DecodedRecord]) -> None:
        last = decoded[-1].record
        offsets = self._engine.progress[LANE].offsets | {last.topic: last.offset + 1}
        self._engine.run({LANE: LaneBatch.of(decoded, offsets)})


class Writer:
    """Each process has its own. Use it from one thread."""

    def __init__(self, file: SqliteFile, settings: Settings) -> None:
        self._file, self._settings = file, settings
        self._engine: _CachedEngine | None = None
        self.on_alarm: Callable[[], object] = lambda: None  # once one that it set is in the file

    def apply(self, events: Sequence[Outgoing]) -> list[Applied]:
        applied: list[Applied] = []
        while (done := len(applied)) < len(events):
            with self._transaction() as engine:
                now = engine.tick(_PATIENCE)
                applied += engine.apply(events[done : done + _EVENTS_A_TRANSACTION], now)
        if any(one.is_erasure for one in applied):
            retention.wipe(self._file, SCRUB_SECONDS)
        return applied

    def keep_up(self) -> bool:
        """Do some of what the wall clock asks. Returns whether more may be left."""
        now, before = wall_clock(), wall_clock() - round(self._retention_days() * DAY)
        with self._file.reading() as connection:
            store = SqliteStore(self._file, connection)
            is_moved = store.installation().moved_at is not None
            is_due = self._settings.clock_enabled and not is_moved and store.has_due_rows(now)
            is_old = SqliteLog(connection).last_to_trim(before, now) is not None
        if is_due:
            with self._transaction() as engine:
                engine.tick()
        if is_old:
            with self._file.writing() as connection:
                retention.trim(SqliteStore(self._file, connection), before, now)
        else:
            retention.wipe(self._file, 0)
        return is_old

    def ring(self, within_ms: int) -> int:
        """Tick if an alarm is due. Returns the time until the next, and `within_ms` at most."""
        now = wall_clock()
        with self._file.reading() as connection:
            store = SqliteStore(self._file, connection)
            due = store.next_alarm(now + within_ms)
            if due is None or store.installation().moved_at is not None:
                return within_ms
        if due <= now:
            with self._transaction() as engine:
                engine.tick()
        return max(due - now, 0)

    def _retention_days(self) -> float:
        """The file remembers it, or one command run without the setting would cut the log short."""
        days = self._settings.retention_days
        with self._file.reading() as connection:
            stored = SqliteStore(self._file, connection).installation().retention_days
        if "retention_days" not in self._settings.model_fields_set:
            return stored or days
        if stored != days:
            with self._file.writing() as connection:
                SqliteStore(self._file, connection).set_retention(days)
        return days

    @contextmanager
    def _transaction(self) -> Iterator[_CachedEngine]:
        engine, self._engine = self._engine, None  # after a failure its cache is ahead of the file
        with self._file.writing() as connection:
            store = SqliteStore(self._file, connection)
            if (moved_at := store.installation().moved_at) is not None:
                raise Misconfigured(
                    f"{self._file.path} was moved to the full stack at {format_time(moved_at)}, "
                    "and takes no more events"
                )
            if engine is None or not engine.holds_in(store):
                engine = _CachedEngine(store, self._settings)
            yield engine
        self._engine = engine
        if engine.has_set_alarm():
            self.on_alarm()


def _as_record(event: Outgoing, now: int, cut_bytes: int) -> LogRecord:
    key = None if event.user_id is None else event.user_id.encode()
    value = event.raw[:cut_bytes]
    return LogRecord(TOPICS.events, 0, 0, now, value, key, list(event.headers.items()))


def _took_effect(outcome: Outcome) -> bool:
    refused = bool(outcome.outputs) and outcome.outputs[0]["type"] == DeadLetter.TYPE
    return not (outcome.repeat or refused)
