"""The probe for repeats, against a database whose every query the test answers."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from habitus.memory.kernel.tables import SourceError
from habitus.storage.postgres.duplicates import DuplicateCheck


class Scripted:
    def __init__(self):
        self.queries, self.connections = asyncio.Queue(), 0

    @asynccontextmanager
    async def connection(self):
        self.connections += 1
        yield self

    async def fetch(self, query, fingerprints):
        rows = asyncio.get_running_loop().create_future()
        self.queries.put_nowait((fingerprints, rows))
        return await rows

    async def next(self, *fingerprints):
        asked, rows = await self.queries.get()
        assert asked == list(fingerprints)
        return rows


@pytest.fixture
def database():
    return Scripted()


@pytest.fixture
async def repeats(database):
    made = DuplicateCheck(database, patience=60)
    yield made
    await made.close()


async def test_questions_that_come_during_a_query_share_the_next(database, repeats):
    first = repeats.ask(b"a")
    rows = await database.next(b"a")
    gone, *later = [repeats.ask(fingerprint) for fingerprint in (b"b", b"c", b"d")]
    gone.cancel()
    rows.set_result([(b"a",)])
    (await database.next(b"b", b"c", b"d")).set_result([(b"d",)])
    assert await asyncio.gather(first, *later) == [True, False, True]
    assert database.connections == 1


async def test_a_connection_that_died_while_idle_does_not_hide_a_repeat(database, repeats):
    repeats.ask(b"a")
    (await database.next(b"a")).set_result([])
    answer = repeats.ask(b"b")
    (await database.next(b"b")).set_exception(SourceError("closed"))
    (await database.next(b"b")).set_result([(b"b",)])
    assert await answer


async def test_without_postgres_nothing_is_a_repeat_until_it_is_back(database, repeats):
    answer = repeats.ask(b"a")
    (await database.next(b"a")).set_exception(SourceError("away"))
    assert not await answer
    answer = repeats.ask(b"a")
    (await database.next(b"a")).set_result([(b"a",)])
    assert await answer


async def test_only_the_first_callers_wait_for_a_frozen_postgres(database):
    repeats = DuplicateCheck(database, patience=0.01)
    assert not await repeats.ask(b"a")
    await asyncio.sleep(0.01)
    assert repeats.ask(b"b").result() is False
    (await database.next(b"a")).set_result([])
    await asyncio.sleep(0)
    assert not repeats.ask(b"c").done()
    await repeats.close()
