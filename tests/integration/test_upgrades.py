"""What must hold from one release to the next."""

import asyncio
from pathlib import Path

import asyncpg
import orjson
import pytest

from habitus.memory.kernel.tables import TABLES, encode
from habitus.storage.postgres import migrate
from habitus.storage.postgres.backup.file import Backup
from habitus.storage.postgres.connection import Database
from tests.support.maintenance import administer, habitus, lose_the_database, publish
from tests.support.story import Events

FROZEN = sorted((Path(__file__).parent.parent / "frozen").glob("*.backup"))


def holds(now, then):
    """Whether all that was stored is still there. Fields may have been added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list) and isinstance(now, list):
        return len(now) >= len(then) and all(map(holds, now, then))
    return now == then


@pytest.fixture
def elsewhere(deployment):
    """It may be given another prefix, whose topics are removed afterwards."""
    lose_the_database(deployment)
    yield deployment

    async def remove(admin):
        prefix = deployment.settings.topic_prefix
        await admin.delete_topics([t for t in await admin.list_topics() if t.startswith(prefix)])

    administer(deployment, remove)


def test_there_is_a_frozen_backup():
    assert FROZEN


@pytest.mark.parametrize("file", FROZEN, ids=lambda file: file.stem)
def test_an_earlier_releases_backup_restores_whole_and_is_worked_on(elsewhere, file):
    backup = Backup(file)
    elsewhere.settings.topic_prefix = backup.stamp.topic_prefix
    habitus(elsewhere, "restore", file, "--accept-loss")  # its records are in no Kafka

    lanes = len(backup.stamp.lanes)
    added = {"audit": 1, "policies": 1, "merges": lanes}  # the restore's own entry and mark
    for table, chunks in backup.tables():
        rows = sum(chunk.count(b"\n") for chunk in chunks) + added.get(table, 0)
        assert elsewhere.sql(f"SELECT count(*) FROM {table}") == [(rows,)], table
    stored = elsewhere.sql("SELECT kind, body::text FROM state")
    assert len({kind for kind, _ in stored}) > 20
    for kind, body in stored:
        assert holds(orjson.loads(encode(TABLES[kind].decode(body))), orjson.loads(body)), kind

    elsewhere.start_worker()
    story = Events()
    of_the_erased = story.started("read", user_id="erin", id="late").event
    assert publish(elsewhere, [of_the_erased])[0]["type"] == "dead-letter"
    assert publish(elsewhere, [story.started("survey", id="new").event])[0]["verdict"] == "skip"


async def test_a_migration_that_waits_for_a_table_lets_the_workers_by(deployment, monkeypatch):
    later = migrate.known_migrations() | {"9999_later": "ALTER TABLE seen ADD later text"}
    monkeypatch.setattr(migrate, "known_migrations", lambda: later)
    url = deployment.settings.postgres_url
    database, backing_up = Database(url), await asyncpg.connect(url)
    async with asyncio.timeout(60):
        await backing_up.execute("BEGIN; LOCK seen IN ACCESS SHARE MODE")
        migrating = asyncio.create_task(migrate.migrate(database))
        while not await database.fetch(
            "SELECT FROM pg_locks WHERE relation = 'seen'::regclass AND NOT granted"
        ):
            assert not migrating.done()
        await database.execute("DELETE FROM seen")
        await backing_up.close()
        assert await migrating == ["9999_later"]
    await database.close()
