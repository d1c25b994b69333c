"""The one way through habitus: order, decode, drop repeats, load, handle, commit, send."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from habitus.agents.topology import new_core
from habitus.engine.dispatch import BatchOutput, Dispatcher, EngineConfig, Input
from habitus.engine.interfaces import (
    Commit,
    EventLog,
    Progress,
    Scheduler,
    StateStore,
    Unstorable,
)
from habitus.engine.ordering import bisect_batch, in_order
from habitus.engine.outbox import Item
from habitus.engine.records import Batch, DecodedRecord, LaneBatch, count_records, position_of
from habitus.memory.core import Core
from habitus.memory.kernel.state import CannotUndo, State
from habitus.schemas.errors import HabitusError, Refusal, blame
from habitus.schemas.partitions import Lane

Inputs = dict[Lane, list[Input]]
_WORTH_A_LOOK_UP = 500  # records
_AT_A_STRETCH = 64  # inputs, between the pauses that keep earlier commits moving
_WARY_BATCHES = 20  # so that a fault which recurs does not make every batch run twice


class Engine:
    """What it gives depends on the records and their order, and not on how they are batched."""

    def __init__(
        self,
        store: StateStore,
        log: EventLog,
        config: EngineConfig,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.progress: dict[Lane, Progress] = {}
        self._store, self._log, self._config = store, log, config
        self._scheduler = scheduler or Scheduler()
        self._dispatcher = Dispatcher(config, store.already_seen)
        self._core, self._wary_for = self._new_core(), 0

    def run(self, batch: Batch) -> None:
        """A batch that cannot be committed is halved, until the record at fault can be refused."""
        try:
            commit = self._commit(batch)
        except Exception as error:
            if self._config.replaying or not may_be_a_records_fault(error):
                raise
            if count_records(batch) > 1:
                for half in bisect_batch(batch, self._config.topics, self._config.policy):
                    self.run(half)
                return
            commit = self._commit(batch, blame(error))
        self.progress |= commit.progress
        self._log.send(commit)

    def forget(self) -> None:
        """Drop the cached state, as a driver must when anyone else has changed the store."""
        self._core = self._new_core()

    def _new_core(self) -> Core:
        return new_core(State(self._store, self._config.cache_rows), self._config.policy)

    def _commit(self, batch: Batch, refusal: Refusal | None = None) -> Commit:
        """With a `refusal`, every record becomes a dead letter for that reason."""
        try:
            commit = self._decide(batch, refusal)
            self._store.commit(commit)
        except BaseException:
            self._scheduler.settle()
            self.forget()  # the cache holds what the store does not
            raise
        return commit

    def _decide(self, batch: Batch, refusal: Refusal | None) -> Commit:
        """With no means to undo one input, unless this batch or one just before it needs them."""
        state = self._core.state
        state.keeps_copies = self._wary_for > 0
        self._wary_for = max(self._wary_for - 1, 0)
        try:
            return self._process(batch, refusal)
        except CannotUndo:
            self._scheduler.settle()
        state.roll_back()
        state.keeps_copies, self._wary_for = True, _WARY_BATCHES
        return self._process(batch, refusal)

    def _process(self, batch: Batch, refusal: Refusal | None) -> Commit:
        began, parts = time.monotonic(), []
        for part in _parts(batch):
            inputs = {lane: self._decode(lane, some, refusal) for lane, some in part.items()}
            parts.append((inputs, self._scheduler.start(partial(self._look_up, inputs))))
            self._scheduler.pause()

        records = [one.decoded.record for inputs, _ in parts for one in _flat(inputs)]
        output, items = BatchOutput(), {}
        for inputs, repeats in parts:
            known = repeats()
            for lane, some in inputs.items():
                items[lane] = self._handle(lane, some, known, output)

        return Commit(
            {lane: self._advanced(lane, some, refusal) for lane, some in batch.items()},
            self._core.state.take_changes(),
            output.seen,
            items,
            {position_of(record): record for record in records} if output.points_to_records else {},
            [record.timestamp for record in records],
            output.verdicts,
            output.dead_letters,
            began,
        )

    def _decode(self, lane: Lane, batch: LaneBatch, refusal: Refusal | None) -> list[Input]:
        ordered = in_order(batch, self._config.topics, self._config.policy)
        if refusal is not None:
            return [
                Input(DecodedRecord(one.record, one.headers, one.forwarded_from, refusal=refusal))
                for one in ordered
            ]
        return self._dispatcher.route(lane, ordered)

    def _look_up(self, part: Inputs) -> set[bytes]:
        """The fingerprints of the repeats. Meanwhile the core loads what it is going to read."""
        wanted, events, messages = [], [], []
        for one in _flat(part):
            if one.fingerprint is None:
                continue
            wanted.append(one.fingerprint)
            if one.signpost is not None:
                wanted.append(one.signpost)
            if one.envelope is not None:
                messages.append(one.envelope)
            elif one.decoded.event is not None and one.belongs_to is None:
                events.append(one.decoded.event)
                if one.delivery is not None:
                    wanted.append(one.delivery)
        repeats = self._scheduler.start(partial(self._store.already_seen, wanted))
        if events:
            self._core.prefetch(events, _tenants_on_user_lanes(part))
        if messages:
            self._core.prefetch_messages(messages)
        return repeats()

    def _handle(
        self, lane: Lane, inputs: list[Input], known: set[bytes], output: BatchOutput
    ) -> list[Item]:
        """It empties `inputs`: an event is cheapest to free while the processor has it cached."""
        output.items, output.size = [], 0
        while inputs:
            self._dispatcher.handle(self._core, lane, inputs[:_AT_A_STRETCH], known, output)
            del inputs[:_AT_A_STRETCH]
            if inputs:
                self._scheduler.pause()
        return output.items

    def _advanced(self, lane: Lane, batch: LaneBatch, refusal: Refusal | None) -> Progress:
        last = self.progress.get(lane) or Progress(lane.name, 0, 0, {}, 0)
        through = max([some[-1].timestamp for some in batch.records.values()])
        ranges = {t: (some[0].offset, some[-1].offset + 1) for t, some in batch.records.items()}
        step = Progress(last.lane, last.epoch, last.batch + 1, batch.offsets, through, ranges)
        newest = {t: (some[-1].offset, some[-1].timestamp) for t, some in batch.records.items()}
        step.last_read = last.last_read | newest
        # What was refused leaves no trace in the state, so a replay passes over it.
        return step if refusal is None else replace(step, ranges={})


def may_be_a_records_fault(error: Exception) -> bool:
    return isinstance(error, Unstorable) or not isinstance(error, HabitusError)


def _parts(batch: Batch) -> Iterator[Batch]:
    """Whole lanes, so that the store can look one part up while another is handled."""
    part = {}
    for lane, some in batch.items():
        part[lane] = some
        if count_records(part) >= _WORTH_A_LOOK_UP:
            yield part
            part = {}
    if part:
        yield part


def _tenants_on_user_lanes(part: Inputs) -> Iterator[tuple[str, Lane]]:
    for lane, inputs in part.items():
        if lane.side == "user":
            tenants = {event.tenant for one in inputs if (event := one.decoded.event)}
            yield from ((tenant, lane) for tenant in tenants)


def _flat(inputs: Inputs) -> list[Input]:
    return list(chain.from_iterable(inputs.values()))
