"""Which records a replay drops as repeats, and whether the workers dropped the same.

Its own history cannot tell a replay when an id was forgotten, which the wall clock decides, nor
what a lane that it has yet to replay had applied. For those it asks the workers' fingerprints.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from habitus.drivers.replay.differences import Difference, seen_difference
from habitus.drivers.replay.history import query
from habitus.drivers.replay.offline import OfflineStore
from habitus.engine import signposts
from habitus.engine.dispatch import Dispatcher, EngineConfig, Input
from habitus.engine.greenlets import wait_for
from habitus.engine.interfaces import Commit
from habitus.engine.records import DecodedRecord
from habitus.schemas.partitions import Lane
from habitus.storage.postgres.connection import Pinned

_NO_TIME = -(2**63)


class SeenRow(NamedTuple):
    at: int
    offset: int
    lane: str
    topic: str


class ReplayStore(OfflineStore):
    """For a copy: an input counts where the workers applied it, as long as they remember where."""

    _WORKERS_ROWS = "live_seen_among"

    def __init__(self, database: Pinned, lane: Lane) -> None:
        super().__init__(database)
        self._database, self._lane = database, lane
        self._live: dict[bytes, SeenRow] = {}
        self._replayed: set[bytes] = set()  # after a loss, a lane may have read a record twice
        self._trusted: set[bytes] = set()  # met before, whatever the rebuilt rows say
        self._unmet: set[bytes] = set()  # and the opposite

    async def runs(
        self, records: list[DecodedRecord], config: EngineConfig
    ) -> AsyncIterator[list[DecodedRecord]]:
        """The records, in parts. Each must be applied before the next is asked for."""
        inputs = Dispatcher(config, self.already_seen).route(self._lane, records)
        wanted = [fingerprint for one in inputs for fingerprint in _fingerprints(one)]
        rows = await self._database.fetch(query(self._database, self._WORKERS_ROWS), wanted)
        self._live = {row[0]: SeenRow(*tuple(row)[1:5]) for row in rows}
        self._replayed = {row[0] for row in rows if row[5]}
        for run in self._split(inputs):
            new = {fingerprint for one in run for fingerprint in self._new_to_the_workers(one)}
            await self._begin(run, new, config.partitions)
            yield [one.decoded for one in run]
            self._end(run)

    def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        asked = [fingerprint for fingerprint in fingerprints if fingerprint not in self._unmet]
        rows = wait_for(self._database.fetch(query(self._database, "rebuilt_seen"), asked))
        return self._trusted.intersection(asked).union(row[0] for row in rows)

    async def _begin(self, run: list[Input], new: set[bytes], partitions: int) -> None:
        """The workers' signpost may be from a later record, and the copy's forgotten by now."""
        posts = {one.signpost for one in run if one.signpost}
        self._trusted = self._live.keys() - posts
        self._unmet = new | (posts - self._live.keys())

    def _end(self, run: list[Input]) -> None:
        pass

    def _split(self, inputs: list[Input]) -> Iterator[list[Input]]:
        """Wherever the workers may have forgotten what an earlier one of these had met."""
        run: list[Input] = []
        met: set[bytes] = set()
        for one in inputs:
            if not met.isdisjoint(self._new_to_the_workers(one)):
                yield run
                run, met = [], set()
            run.append(one)
            met.update(_fingerprints(one))
        if run:
            yield run

    def _new_to_the_workers(self, one: Input) -> list[bytes]:
        """What their rows say that they did not know, as they read this record."""
        if self._names(one.fingerprint, one):
            return _fingerprints(one)
        return [f for f in (one.signpost, one.delivery) if f and self._names(f, one)]

    def _names(self, fingerprint: bytes | None, one: Input) -> bool:
        """Whether the workers' row of that fingerprint is of this very reading of the record."""
        row, record = self._live.get(fingerprint or b""), one.decoded.record
        place = record.offset, self._lane.name, record.topic
        return row is not None and row[1:] == place and fingerprint not in self._replayed


@dataclass(slots=True)
class RepeatCheck:
    """What a verification knows of the workers' fingerprints, and has noticed on its way."""

    horizons: dict[str, int]  # by lane: what is older may have been forgotten
    switched: set[str]  # the lanes that a switch has given a copy's fingerprints since the start
    # The workers' rows that name a record which left no such row in the replay.
    unapplied: set[bytes] = field(default_factory=set)
    unrefused: set[bytes] = field(default_factory=set)
    trusted: set[bytes] = field(default_factory=set)  # that a record was dropped on the word of

    @classmethod
    async def begin(cls, database: Pinned, retention_ms: int | None) -> "RepeatCheck":
        """In the snapshot that `frozen_seen` is taken from."""
        rows = await database.fetch(query(database, "horizons"), retention_ms)
        horizons = {lane: horizon for lane, horizon, _ in rows if horizon is not None}
        return cls(horizons, {lane for lane, _, is_switched in rows if is_switched})

    @property
    def horizon_columns(self) -> tuple[list[str], list[int]]:
        return list(self.horizons), list(self.horizons.values())

    def is_old(self, row: SeenRow) -> bool:
        return row.at < self.horizons.get(row.lane, _NO_TIME)

    def judge(self, row: tuple[Any, ...]) -> Difference | None:
        """A fingerprint, and then its live row and its rebuilt one, which are not the same."""
        fingerprint = row[0]
        live, rebuilt = (None if r[0] is None else SeenRow(*r) for r in (row[1:5], row[5:]))
        is_unapplied = fingerprint in self.unapplied
        if live and not rebuilt:
            from_a_copy = live.lane in self.switched and (is_unapplied or self.is_old(live))
            if from_a_copy or fingerprint in self.unrefused:
                return None
        difference = seen_difference(fingerprint, live, rebuilt)
        if live and rebuilt and is_unapplied:
            return difference._replace(fault="twice", fields=[])
        if not rebuilt and fingerprint in self.trusted:
            return difference._replace(fault="dropped")
        return difference


class CheckingStore(ReplayStore):
    """For a verification: it goes by its own fingerprints wherever they can tell."""

    _WORKERS_ROWS = "frozen_seen_among"

    def __init__(self, database: Pinned, lane: Lane, check: RepeatCheck) -> None:
        super().__init__(database, lane)
        self._check = check
        self._stored: set[bytes] = set()

    def commit(self, commit: Commit) -> None:
        super().commit(commit)
        self._stored.update(seen[0] for seen in commit.seen)

    async def _begin(self, run: list[Input], new: set[bytes], partitions: int) -> None:
        await self._forget(new, partitions)
        self._trusted = {f for one in run if (f := one.fingerprint) and self._trusts(f)} - new
        self._check.trusted |= self._trusted
        self._stored = set()

    def _trusts(self, fingerprint: bytes) -> bool:
        """Users' lanes are replayed last. What is trusted and never rebuilt shows in the end."""
        if (row := self._live.get(fingerprint)) is None:
            return False
        return self._check.is_old(row) or (
            self._lane.side == "role" and row.lane != self._lane.name
        )

    async def _forget(self, fingerprints: set[bytes], partitions: int) -> None:
        """Those that are old enough, and where each such signpost pointed."""
        forget, horizons = query(self._database, "forget_rebuilt"), self._check.horizon_columns
        gone = await self._database.fetch(forget, list(fingerprints), *horizons)
        posts = [fingerprint for (fingerprint,) in gone if signposts.is_signpost(fingerprint)]
        if ways := [way for post in posts for way in signposts.directions(post, partitions)]:
            await self._database.fetch(forget, ways, *horizons)

    def _end(self, run: list[Input]) -> None:
        for one in run:
            if (own := one.fingerprint) and own not in self._stored and self._names(own, one):
                self._check.unapplied.add(own)
            # A refused record is a repeat to the replay if its corrected form was applied.
            elif (sent := one.delivery) and sent not in self._stored and self._names(sent, one):
                self._check.unrefused.add(sent)


def _fingerprints(one: Input) -> list[bytes]:
    return [f for f in (one.fingerprint, one.delivery, one.signpost) if f]
