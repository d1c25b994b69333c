"""A deployment's workers, and a view of how far they have come."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress

import asyncpg
import orjson
from aiokafka import TopicPartition

from habitus.schemas.errors import Unavailable
from habitus.storage.database import Database
from habitus.streams.clients import kafka_errors, new_consumer, running
from habitus.streams.topics import Topics

_PATIENCE = 180  # seconds

# A commit waits here, before it has locked a row, while the test holds its worker's number. To
# Postgres and to the other workers that is the same as a commit delayed on the network.
_TURNSTILE = """
CREATE FUNCTION turnstile() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_query() LIKE '%commit_batch%' THEN
        PERFORM pg_advisory_xact_lock_shared(current_setting('faults.worker', true)::int);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER turnstile BEFORE UPDATE ON lanes EXECUTE FUNCTION turnstile()"""
_WAITING = """SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = $1 AND NOT granted
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_POSITIONS = "SELECT lane, offsets::text, (SELECT count(*) FROM outbox) FROM lanes"


class Broken(Exception):
    """The run cannot go on."""


class Cluster:
    """`workers` are those that should be running: one of them that exits breaks the run."""

    def __init__(self, deployment, stack=None):
        self.deployment, self.settings, self.stack = deployment, deployment.settings, stack
        self.topics, self.workers = Topics(self.settings.topic_prefix), []
        self.database = Database(self.settings.postgres_url)

    async def __aenter__(self):
        await self.database.execute(_TURNSTILE)
        return self

    async def __aexit__(self, *error):
        await self.database.close()

    async def start_worker(self):
        number = len(self.deployment.processes)
        url = self.settings.postgres_url
        url += f"{'&' if '?' in url else '?'}faults.worker={number}"
        worker = self.deployment.start_worker(wait=False, HABITUS_POSTGRES_URL=url)
        worker.number = number
        self.workers.append(worker)
        await self.until(worker.is_ready, f"worker {number} to be ready")

    async def stop_worker(self, worker):
        self.workers.remove(worker)
        worker.terminate()
        await self.until(lambda: worker.poll() is not None, f"worker {worker.number} to leave")
        if worker.returncode:
            raise Broken(f"SIGTERM made a worker exit with {worker.returncode}: see {worker.log}")

    async def stop_workers(self):
        await asyncio.gather(*map(self.stop_worker, list(self.workers)))

    def kill_worker(self, worker):
        self.workers.remove(worker)
        worker.kill()
        worker.wait()

    @asynccontextmanager
    async def holding_a_commit(self, worker):
        """Two are let through slowly first, so that the one held has a backlog's worth in it."""
        lock = await asyncpg.connect(self.settings.postgres_url)
        try:
            for passing in (True, True, False):
                await lock.execute("SELECT pg_advisory_lock($1)", worker.number)
                await self.until(lambda: lock.fetch(_WAITING, worker.number), "a commit to hold")
                if passing:
                    await asyncio.sleep(0.3)
                    await lock.execute("SELECT pg_advisory_unlock($1)", worker.number)
            yield
        finally:
            await lock.close()

    @asynccontextmanager
    async def end_offsets(self, topics):
        """A function that reads them."""
        wanted = [TopicPartition(t, n) for t in topics for n in range(self.settings.partitions)]
        async with running(new_consumer(self.settings)) as probe:

            async def read():
                async with kafka_errors(10):
                    return await probe.end_offsets(wanted)

            yield read

    async def catch_up(self):
        """Wait until all that has been published so far is applied."""
        async with self.end_offsets(self.topics.consumed) as read_ends:
            ends = await self.until(read_ends, "Kafka")

        async def has_caught_up():
            return _reached(ends, (await self._positions())[0])

        await self.until(has_caught_up, "the workers to catch up")

    async def settle(self):
        """Wait until nothing is left to apply or to send."""
        async with self.end_offsets(self.topics.consumed) as read_ends:

            async def has_settled():
                positions, unsent = await self._positions()
                return not unsent and _reached(await read_ends(), positions)

            await self.until(has_settled, "the workers to apply and send everything")

    async def until(self, check, what):
        """The first true result of `check`, which may be async, and may find a service away."""
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            for worker in self.workers:
                if worker.poll() is not None:
                    raise Broken(f"a worker exited with {worker.returncode}: see {worker.log}")
            with suppress(Unavailable):
                result = check()
                if result := await result if asyncio.iscoroutine(result) else result:
                    return result
            await asyncio.sleep(0.1)
        raise Broken(f"waited {_PATIENCE} s for {what}")

    async def _positions(self):
        rows = await self.database.fetch(_POSITIONS)
        positions = {
            TopicPartition(topic, int(lane.partition("/")[2])): offset
            for lane, offsets, _ in rows
            for topic, offset in orjson.loads(offsets).items()
        }
        return positions, any(unsent for *_, unsent in rows)


def _reached(ends, positions):
    return all(positions.get(partition, 0) >= end for partition, end in ends.items())
