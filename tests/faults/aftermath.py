"""Checks of what a run has left: Redis's copies, the consumer group's offsets, and a replay."""

import asyncio
from collections import defaultdict

import orjson
from aiokafka.admin import AIOKafkaAdminClient
from redis.asyncio import Redis

from habitus.memory.kernel.tables import TABLES
from habitus.schemas.ids import derive
from habitus.streams.clients import new_consumer, running

_MIRRORED = "SELECT kind, tenant, owner, grp, key, body::text FROM state WHERE kind = ANY ($1)"
_DIGEST = "SELECT count(*), sum(hashtextextended(state::text, 0)) FROM state"
_ALTER = """
UPDATE state SET body = replace(body::text, '"delay_ms":50', '"delay_ms":51')::json
WHERE ctid = (SELECT ctid FROM state WHERE (tenant, kind, key) = ('default', 'rule', 'pause')
              ORDER BY owner LIMIT 1)
RETURNING owner"""
_REPLAY_SECONDS = 3600


async def compare_redis(cluster):
    """How many copies Redis has, and those that differ from Postgres. A missing one is no fault."""
    kinds, stored = [kind for kind, table in TABLES.items() if table.mirrored], defaultdict(dict)
    for *bucket, key, body in await cluster.database.fetch(_MIRRORED, kinds):
        stored[derive(*bucket)][key] = orjson.loads(body)
    ((installation,),) = await cluster.database.fetch("SELECT id::text FROM installation")
    prefix, copies = f"habitus:{installation[:8]}:", {}
    async with Redis.from_url(cluster.settings.redis_url, decode_responses=True) as redis:
        async for key in redis.scan_iter(f"{prefix}*", 1000, "hash"):
            if rows := await redis.hget(key, "rows"):
                copies[key.removeprefix(prefix)] = orjson.loads(rows)
    return len(copies), [name for name, rows in copies.items() if rows != stored[name]]


async def reset_group(cluster):
    """Put the group back to the beginning, and run a worker until the group is at the end again."""
    settings, topics = cluster.settings, cluster.topics

    async def snapshot():
        async with cluster.end_offsets(topics.outputs) as read_ends:
            return await read_ends(), tuple(*await cluster.database.fetch(_DIGEST))

    before = await snapshot()
    async with cluster.end_offsets(topics.consumed) as read_ends:
        ends = await read_ends()
    async with running(new_consumer(settings, group_id=topics.group)) as consumer:
        consumer.assign(list(ends))
        await consumer.commit(dict.fromkeys(ends, 0))
    async with running(AIOKafkaAdminClient(bootstrap_servers=settings.kafka)) as admin:

        async def group_offsets():
            found = await admin.list_consumer_group_offsets(topics.group)
            return {partition: at.offset for partition, at in found.items()}

        async def is_at_the_end():
            offsets = await group_offsets()
            return all(offsets[partition] >= end for partition, end in ends.items())

        assert await group_offsets() == dict.fromkeys(ends, 0)
        await cluster.start_worker()
        await cluster.until(is_at_the_end, "the group to reach the end again")
    await cluster.settle()
    await cluster.stop_workers()
    return [] if await snapshot() == before else ["resetting the group changed state or outputs"]


async def verify_by_replay(cluster):
    """It must find no difference, and then the one row that is altered here."""

    def verify():
        arguments = "replay", "--verify"
        return cluster.deployment.command(*arguments, status=None, timeout=_REPLAY_SECONDS)

    if (done := await asyncio.to_thread(verify)).returncode != 0:
        return [f"replay --verify exits with {done.returncode}: {_last_words(done)}"]
    ((user,),) = await cluster.database.fetch(_ALTER)
    done = await asyncio.to_thread(verify)
    if done.returncode != 1 or not all(word in done.stdout for word in ("pause", user)):
        return [f"replay --verify missed a row of {user} that was altered: {_last_words(done)}"]
    return []


def _last_words(done):
    return (done.stdout or done.stderr)[-1000:]
