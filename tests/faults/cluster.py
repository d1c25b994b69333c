"""A deployment's workers, and a view of how far they have come."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from itertools import count

import asyncpg
import orjson
from aiokafka import TopicPartition

from habitus.engine.topics import Topics
from habitus.schemas.errors import Unavailable
from habitus.storage.postgres.connection import Database
from habitus.streams.clients import kafka_errors, new_consumer, running
from tests.faults.mutants import edit_commit_batch

_PATIENCE = 180  # seconds

# A commit waits here, before it has locked a row, while the test has closed one of its worker's two
# gates. To Postgres and to the other workers that is the same as a commit delayed on the network.
_FULL_COMMITS, _ALL_COMMITS = 1, 2
_RUNS_IN_A_FULL_COMMIT = 4
_WORKER = "current_setting('faults.worker', true)::int"
_GATES = f"""
BEGIN
    IF cardinality(array_positions(row_kind, 'uow')) >= {_RUNS_IN_A_FULL_COMMIT} THEN
        PERFORM pg_advisory_xact_lock_shared({_WORKER}, {_FULL_COMMITS});
    END IF;
    PERFORM pg_advisory_xact_lock_shared({_WORKER}, {_ALL_COMMITS});"""
_CLOSE, _OPEN = "SELECT pg_advisory_lock($1, $2)", "SELECT pg_advisory_unlock($1, $2)"
_WAITING = """SELECT FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = ($1, $2)
AND NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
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
        await edit_commit_batch(self.database, "\nBEGIN", _GATES)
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
        """The one held carries several runs, so that it matters whether and when it lands.

        Smaller commits are let through ever more slowly, until such a backlog has gathered.
        """
        lock = await asyncpg.connect(self.settings.postgres_url)
        delays = (0.3 * 2**n for n in count())

        async def is_held():
            if await lock.fetch(_WAITING, worker.number, _FULL_COMMITS):
                return True
            await lock.execute(_CLOSE, worker.number, _ALL_COMMITS)
            await asyncio.sleep(next(delays))
            await lock.execute(_OPEN, worker.number, _ALL_COMMITS)
            return False

        try:
            await lock.execute(_CLOSE, worker.number, _FULL_COMMITS)
            await self.until(is_held, "a commit to hold")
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
