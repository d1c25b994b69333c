"""The Redis copy of the tables that `/v1/decide` reads. It may be lost, or go back, at any time."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from redis.asyncio.client import PubSub
from redis.exceptions import RedisError

from habitus.memory.kernel.tables import Bucket, Table, short
from habitus.schemas.errors import Unavailable
from habitus.schemas.partitions import Lane, partition_of
from habitus.storage.postgres.connection import Database
from habitus.storage.postgres.duplicates import DuplicateCheck
from habitus.storage.postgres.state import Installation, Store
from habitus.storage.redis import layout
from habitus.storage.redis.connection import PROBE
from habitus.storage.redis.copies import Copies, CopyCache
from habitus.storage.redis.layout import Head, LaneState, Write
from habitus.storage.redis.link import Link
from habitus.storage.redis.relay import Relay
from habitus.storage.redis.witness import Witness, check_not_behind

_BYTES_KEPT = 200_000_000
_SILENT_SECONDS = 0.4
_decode_head = lru_cache(maxsize=1024)(Head.decode)


class RuleCache:
    """Redis is believed only if its head of the lane has every change that Postgres is known to
    have made. `beside` is for finding those out, where no slow query holds that up."""

    def __init__(self, url: str, store: Store, beside: Database) -> None:
        self._link, self._store = Link(url), store
        self._relay, self._witness = Relay(self._link, store), Witness(beside)
        self._repeats = DuplicateCheck(store.database)
        self._copies = CopyCache(_BYTES_KEPT)

    def refresh(self, lanes: Collection[str]) -> Awaitable[Unavailable | None]:
        """Copy the groups that these lanes' outbox names, and say so. As `Relay.deliver`."""
        return self._relay.deliver(lanes)

    async def changes(self) -> AsyncGenerator[set[str] | None, None]:
        """What `refresh` says. While Redis is away or silent, anything may be changing."""
        self._witness.start()
        while True:
            channel = layout.channel_of(await self._store.installation())
            with suppress(RedisError, OSError):
                async with self._link.redis.pubsub() as listener:
                    await listener.subscribe(channel)
                    unheard = _Unheard(self._witness)
                    while message := await _next_message(listener):
                        if message["type"] == "message":
                            words = set(message["data"].decode(errors="replace").split())
                            unheard.hear(words)
                            yield words
                        if message["type"] == "subscribe" or unheard.has_any():
                            yield None
            yield None
            await asyncio.sleep(_SILENT_SECONDS)

    async def read_once(
        self, tenant: str, user_id: str, groups: list[tuple[Table[Any], str]], request: bytes
    ) -> Copies | None:
        """None if this `request` was made before: its first answer must stand, whatever it was."""
        installation, link = await self._store.installation(), self._link
        lane = _lane_of(installation, user_id)
        buckets = [
            (table.kind, tenant, lane if table.per_lane else user_id, short(group))
            for table, group in groups
        ]
        held = [self._copies.get(bucket) for bucket in buckets]
        keys = layout.keys_of(installation, *buckets, ("asked", request.hex()))
        keys.insert(-1, layout.head_key(installation, lane))
        versions = (b"" if copy is None else copy.version for copy in held)
        answer = await link.call("EVAL", layout.READ_ONCE, len(keys), *keys, *versions)
        if answer is None:
            return None
        await self._witness.catch_up(link.connected_at, link.broken_at)
        head, news = _decode_head(answer[0]), answer[1:]
        if self._witness.known(installation.id).admits(lane, head):
            fresh = {buckets[place]: copy for place, *copy in news if copy}
            lost = [buckets[place] for place, *copy in news if not copy]
        else:
            fresh, lost = {}, buckets
        if lost:
            fresh |= await self._fill(installation, lane, head, lost)
        found = {}
        for (table, group), bucket, copy in zip(groups, buckets, held, strict=True):
            latest = self._copies.keep(bucket, *fresh[bucket]) if bucket in fresh else copy
            assert latest is not None
            found[table.kind, group] = latest
        return Copies(found)

    async def timeline(self, user_ids: Collection[str]) -> str:
        """A name for Postgres's run, within which a user's changes keep their numbers.

        Raises `Unavailable` while it shows one of them earlier rules than it has shown.
        """
        installation = await self._store.installation()
        lanes = sorted({_lane_of(installation, user_id) for user_id in user_ids})
        known = self._witness.known(installation.id)
        with suppress(Unavailable):
            for lane, head in (await layout.read_heads(self._link, installation, lanes)).items():
                known.admits(lane, head)
        before = {lane: known[lane] for lane in lanes}
        name, stored = await self._witness.look(self._store.database)
        if name.startswith(installation.id):  # or else it was restored, and went back on purpose
            for lane, state in before.items():
                check_not_behind(stored.get(lane, LaneState()), state)
        return name

    def is_repeat(self, request: bytes) -> Awaitable[bool]:
        """Postgres knows the events that came another way, or long ago."""
        return self._repeats.ask(request)

    async def ping(self) -> None:
        """As `check_serves`."""
        await self._link.call(*PROBE, patient=True)

    async def close(self) -> None:
        self._relay.close()
        await self._witness.close()
        await self._repeats.close()
        await self._link.close()

    async def _fill(
        self, installation: Installation, lane: str, seen: Head | None, buckets: list[Bucket]
    ) -> dict[Bucket, list[bytes]]:
        """Each group's version and rows, from Postgres. If Redis has missed a change that no
        worker is about to bring, a new era begins."""
        known = self._witness.known(installation.id)
        before = known[lane]
        stored = await layout.read_groups(self._store.database, dict.fromkeys(buckets, lane))
        first = stored[buckets[0]]
        check_not_behind(first.state, before)
        known.note_stored(lane, first.state)
        is_whole = seen is not None and seen.state.stamp == first.state.stamp
        head = seen if seen and is_whole else Head.of_new_era(first.state)
        if is_whole or not first.is_on_its_way:
            with suppress(Unavailable):  # the answer does not hang on it
                await layout.write(self._link, installation, [Write(lane, seen, head, stored)])
        return {bucket: [group.name(head.era), group.rows] for bucket, group in stored.items()}


class _Unheard:
    """Changes that Postgres shows and nobody has announced, as when workers cannot reach Redis."""

    def __init__(self, witness: Witness) -> None:
        self._witness, self._looks, self._due = witness, witness.looks, set[str]()
        self._before = {state.stamp for state in witness.stored.values()}
        self._heard: set[str] = set()

    def hear(self, words: set[str]) -> None:
        self._heard |= words
        self._due -= words

    def has_any(self) -> bool:
        """An announcement may come a little after the look, so it has until the next."""
        if self._witness.looks == self._looks:
            return False
        stamps = {state.stamp for state in self._witness.stored.values()}
        missed, self._due = self._due, stamps - self._before - self._heard
        self._looks, self._before, self._heard = self._witness.looks, stamps, set()
        return bool(missed)


def _lane_of(installation: Installation, user_id: str) -> str:
    return Lane("user", partition_of(user_id, installation.partitions)).name


async def _next_message(listener: PubSub) -> Any:
    """None if Redis does not even answer a ping."""
    if (message := await listener.get_message(timeout=_SILENT_SECONDS)) is not None:
        return message
    await listener.ping()
    return await listener.get_message(timeout=_SILENT_SECONDS)
