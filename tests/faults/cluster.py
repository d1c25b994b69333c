"""A deployment's workers, and a view of how far they have come."""

import asyncio
import re
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from urllib.parse import urlsplit

import asyncpg
import orjson
from aiokafka import TopicPartition

from habitus.engine.topics import Topics
from habitus.schemas.errors import Unavailable
from habitus.storage.postgres.connection import Database
from habitus.streams.clients import kafka_errors, new_consumer, running

_PATIENCE, _CHECK_SECONDS = 120, 20

# A commit waits here, before it has locked a row, while the test has closed one of two gates to its
# worker's claim of a lane. To Postgres and to the other workers that is the same as a commit that
# the network delays. Its locks end with it, so they pass a pooler. The test's own go round that.
_FULL_COMMITS, _ALL_COMMITS = 1, 2
_RUNS_IN_A_FULL_COMMIT = 4
_CLAIM = "hashtext(lane || ' ' || epoch) & 2147483647"
_PASS = (
    f"PERFORM pg_advisory_xact_lock_shared({_CLAIM}, {{}}) "
    "FROM jsonb_populate_recordset(NULL::lane_step, steps);"
)
_GATES = f"""
BEGIN
    IF cardinality(array_positions(row_kind, 'uow')) >= {_RUNS_IN_A_FULL_COMMIT} THEN
        {_PASS.format(_FULL_COMMITS)}
    END IF;
    {_PASS.format(_ALL_COMMITS)}"""
_CLAIMS = f"SELECT {_CLAIM} FROM lanes WHERE lane = ANY ($1)"
_CLOSE = "SELECT pg_advisory_lock(claim, $2) FROM unnest($1::int[]) AS claim"
_OPEN = _CLOSE.replace("_lock", "_unlock")
_WAITING = """SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = $1
AND NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_POSITIONS = "SELECT lane, offsets::text, (SELECT count(*) FROM outbox) FROM lanes"


class Broken(Exception):
    """The run cannot go on."""


class Cluster:
    """`workers` are those that should be running: one of them that exits breaks the run."""

    def __init__(self, deployment, shape=None):
        self.deployment, self.shape = deployment, shape
        self.topics, self.workers = Topics(deployment.settings.topic_prefix), []
        self.database, self.server = Database(self.settings.postgres_url), None

    async def __aenter__(self):
        await self.edit_commit_batch("\nBEGIN", _GATES)
        return self

    async def __aexit__(self, *error):
        await self.database.close()

    @property
    def settings(self):
        """For the test's own connections, which pass no relay and no pooler."""
        if self.shape is None:
            return self.deployment.settings
        direct = vars(self.shape.direct)
        direct["postgres_url"] = self.url_at(direct["postgres_url"])
        return self.deployment.settings.model_copy(update=direct)

    def url_at(self, server_url):
        return urlsplit(server_url)._replace(path=f"/{self.deployment.name}").geturl()

    async def follow_failover(self):
        old, self.database = self.database, Database(self.settings.postgres_url)
        await old.close()

    async def edit_commit_batch(self, old, new):
        query = "SELECT pg_get_functiondef('commit_batch'::regproc)"
        ((function,),) = await self.database.fetch(query)
        assert function.count(old) == 1, f"commit_batch has changed: find {old!r} anew"
        await self.database.execute(function.replace(old, new))

    async def start_server(self):
        self.server = await asyncio.to_thread(self.deployment.start_api)

    async def start_worker(self, **variables):
        number = len(self.deployment.processes)
        worker = self.deployment.start_worker(wait=False, **variables)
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
            if await lock.fetch(_WAITING, _FULL_COMMITS):
                return True
            claims = [row[0] for row in await lock.fetch(_CLAIMS, lanes_of(worker))]
            await lock.execute(_CLOSE, claims, _FULL_COMMITS)
            await lock.execute(_CLOSE, claims, _ALL_COMMITS)
            await asyncio.sleep(min(next(delays), 3))
            await lock.execute(_OPEN, claims, _ALL_COMMITS)
            return False

        try:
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
            has_settled = partial(self._has_settled, read_ends)
            await self.until(has_settled, "the workers to apply and send everything")

    async def has_settled(self):
        async with self.end_offsets(self.topics.consumed) as read_ends:
            return await self._has_settled(read_ends)

    async def until(self, check, what, seconds=None):
        """The first true result of `check`, which may be async, and may find a service away.

        `what` may be a function, which is asked when the patience has run out.
        """
        deadline = time.monotonic() + (seconds := seconds or _PATIENCE)
        while time.monotonic() < deadline:
            self.check_processes()
            with suppress(Unavailable, TimeoutError):
                if asyncio.iscoroutine(result := check()):
                    result = await asyncio.wait_for(result, _CHECK_SECONDS)
                if result:
                    return result
            await asyncio.sleep(0.1)
        what = what() if callable(what) else what
        raise Broken(f"waited {seconds} s for {what}{self.complaints()}")

    def check_processes(self):
        for process in self._processes():
            if process.poll() is not None:
                last_words = process.log.read_text().strip().rpartition("\n")[2][-300:]
                raise Broken(f"{process.log} exited with {process.returncode}: {last_words}")

    def complaints(self):
        """The last of each process that is running, a line for each."""
        found = (
            (process.log.name, re.findall(r".*(?:warning|error).*", process.log.read_text()))
            for process in self._processes()
        )
        return "".join(f"\n    {name}: {lines[-1][:300]}" for name, lines in found if lines)

    def _processes(self):
        return [*self.workers, *filter(None, [self.server])]

    async def _has_settled(self, read_ends):
        positions, unsent = await self._positions()
        return not unsent and _reached(await read_ends(), positions)

    async def _positions(self):
        rows = await self.database.fetch(_POSITIONS)
        positions = {
            TopicPartition(topic, int(lane.partition("/")[2])): offset
            for lane, offsets, _ in rows
            for topic, offset in orjson.loads(offsets).items()
        }
        return positions, any(unsent for *_, unsent in rows)


def lanes_of(worker):
    """Those that it last said it was reading."""
    readings = re.findall(r".*\breading\b.*", worker.log.read_text())
    return re.findall(r"(?:user|role)/\d+", readings[-1]) if readings else []


def _reached(ends, positions):
    return all(positions.get(partition, 0) >= end for partition, end in ends.items())
