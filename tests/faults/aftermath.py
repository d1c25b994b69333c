"""Checks of what a run has left: Redis's copies, the consumer group's offsets, and a replay."""

import asyncio
from collections import defaultdict

import orjson
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import CommitFailedError
from redis.asyncio import Redis

from habitus.memory.kernel.tables import TABLES
from habitus.schemas.ids import derive
from habitus.storage.redis.layout import SQL, Head
from habitus.streams.clients import new_consumer, running

_MIRRORED = "SELECT kind, tenant, owner, grp, key, body::text FROM state WHERE kind = ANY ($1)"
_DIGEST = "SELECT count(*), sum(hashtextextended(state::text, 0)) FROM state"
_ALTER = """
UPDATE state SET body = replace(body::text, '"delay_ms":50', '"delay_ms":51')::json
WHERE ctid = (SELECT ctid FROM state WHERE (tenant, kind, key) = ('default', 'rule', 'pause')
              ORDER BY owner LIMIT 1)
RETURNING kind, owner, key"""
_REPLAY_SECONDS = 3600


async def compare_redis(cluster):
    """How many copies Redis has, and those that differ from Postgres. A missing one is no fault."""
    kinds, stored = (
        [kind for kind, table in TABLES.items() if table.in_rule_cache],
        defaultdict(dict),
    )
    for *bucket, key, body in await cluster.database.fetch(_MIRRORED, kinds):
        stored[derive(*bucket)][key] = orjson.loads(body)
    ((installation,),) = await cluster.database.fetch("SELECT id::text FROM installation")
    prefix, copies = f"habitus:{installation[:8]}:", {}
    async with Redis.from_url(cluster.settings.redis_url, decode_responses=True) as redis:
        keys = [key async for key in redis.scan_iter(f"{prefix}*", 1000, "hash")]
        reading = redis.pipeline()
        for key in keys:
            reading.hgetall(key)
        hashes = dict(zip(keys, await reading.execute(), strict=True))
    heads = {
        lane: (Head.decode(hashes.get(prefix + lane, {}).get("head", "").encode()), stamp or "")
        for _, _, lane, stamp, *_ in await cluster.database.fetch(SQL["lane_states"])
    }
    eras = tuple(head.era for head, stamp in heads.values() if head and head.state.stamp == stamp)
    for key, one in hashes.items():
        if "rows" in one and one["origin"].startswith(eras):  # no other is ever used
            copies[key.removeprefix(prefix)] = orjson.loads(one["rows"])
    return len(copies), [name for name, rows in copies.items() if rows != stored[name]]


async def reset_group(cluster):
    """Put the group back to the beginning, and run a worker until the group is at the end again.

    Its clock is off, so that time changes nothing. Another first applies any tick that is left.
    """
    settings, topics, timeless = (
        cluster.settings,
        cluster.topics,
        {"HABITUS_CLOCK_ENABLED": "false"},
    )
    if not await cluster.has_settled():
        await cluster.start_worker(**timeless)
        await cluster.settle()
        await cluster.stop_workers()

    async def snapshot():
        async with cluster.end_offsets(topics.outputs) as read_ends:
            return await read_ends(), tuple(*await cluster.database.fetch(_DIGEST))

    before = await snapshot()
    async with cluster.end_offsets(topics.consumed) as read_ends:
        ends = await read_ends()

    async def is_reset():
        """Kafka refuses while it still counts a stopped worker as a member."""
        async with running(new_consumer(settings, group_id=topics.group)) as consumer:
            consumer.assign(list(ends))
            try:
                await consumer.commit(dict.fromkeys(ends, 0))
            except CommitFailedError:
                return False
        return True

    await cluster.until(is_reset, "the group to be empty")
    async with running(AIOKafkaAdminClient(bootstrap_servers=settings.kafka)) as admin:

        async def group_offsets():
            found = await admin.list_consumer_group_offsets(topics.group)
            return {partition: at.offset for partition, at in found.items()}

        async def is_at_the_end():
            offsets = await group_offsets()
            return all(offsets[partition] >= end for partition, end in ends.items())

        assert await group_offsets() == dict.fromkeys(ends, 0)
        await cluster.start_worker(**timeless)
        await cluster.until(is_at_the_end, "the group to reach the end again")
    await cluster.settle()
    await cluster.stop_workers()
    return [] if await snapshot() == before else ["resetting the group changed state or outputs"]


async def alter_a_row(cluster):
    (row,) = await cluster.database.fetch(_ALTER)
    return tuple(row)


async def verify_by_replay(cluster, *altered):
    """It must find just those rows to differ."""
    arguments = "replay", "--verify", "--json"
    done = await asyncio.to_thread(
        cluster.deployment.command, *arguments, status=None, timeout=_REPLAY_SECONDS
    )
    if done.returncode == (1 if altered else 0) and done.stdout:
        verdict = orjson.loads(done.stdout)
        found = tuple((one["kind"], one["owner"], one["key"]) for one in verdict["differences"])
        if verdict["exact"] and found == altered:
            return []
    said = done.stdout[:1000] or done.stderr[-1000:]
    return [f"replay --verify should find {altered or 'nothing'}, exits {done.returncode}: {said}"]
