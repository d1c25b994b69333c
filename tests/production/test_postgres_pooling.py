"""habitus behind a real PgBouncer, and with URLs as hosts hand them out."""

import asyncio
from dataclasses import replace

import asyncpg
import pytest

from habitus.schemas.errors import HabitusError, Unavailable
from habitus.storage.postgres.connection import pinned
from tests.support.deployment import Deployment, eventually
from tests.support.file_commands import File, busy_day
from tests.support.maintenance import habitus, publish, renamed, settled, state_of, stop
from tests.support.postgres_pair import pool_at, postgres_pair
from tests.support.workload import workload

LEFT_BEHIND = """
SELECT name FROM pg_settings WHERE source = 'session' AND name <> ALL (
    '{application_name,client_encoding,DateStyle,TimeZone,standard_conforming_strings}')
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""  # PgBouncer sets those five anew for each client
POOL_SIZE = 6


@pytest.fixture(scope="module")
def pair():
    with postgres_pair(default_pool_size=POOL_SIZE) as running:
        yield running


async def left_behind(url):
    """On any of the pool's server connections, which are all taken at once."""
    clients = [await asyncpg.connect(url, statement_cache_size=0) for _ in range(POOL_SIZE)]
    try:
        await asyncio.gather(*(client.execute("BEGIN") for client in clients))
        return [row[0] for client in clients for row in await client.fetch(LEFT_BEHIND)]
    finally:
        for client in clients:
            await client.execute("ROLLBACK")
            await client.close()


def test_every_command_works_in_transaction_mode_and_leaves_nothing(pair, services, tmp_path):
    behind = replace(services, postgres_url=pair.pooled_url)
    with Deployment(behind, tmp_path, partitions=2) as site, File(tmp_path / "a.db") as file:
        worker = site.start_worker(wait=False)
        file.send(*busy_day(40))
        habitus(site, "move", file.path, HABITUS_DATABASE=str(file.path))
        eventually(worker.is_ready)
        habitus(site, "backup", backup := tmp_path / "moved.backup")
        assert publish(site, renamed(workload(15), "a"))
        settled(site)
        start, before = ("--snapshot", backup), state_of(site)
        assert habitus(site, "replay", *start).stdout.startswith("No difference")

        site.sql("DELETE FROM state WHERE kind = 'uow'")
        assert "missing uow" in habitus(site, "replay", *start, status=1).stdout
        habitus(site, "replay", "--into", "mended", *start)
        habitus(site, "replay", "--switch", "mended")
        assert state_of(site) == before
        stop(worker)

        habitus(site, "backup", backup := tmp_path / "mended.backup")
        site.sql("DELETE FROM lanes")  # so that the whole of it is restored
        done = habitus(site, "restore", backup, "--replace", "--json").json
        assert done["order"] == "merged anew" and state_of(site) == before
        habitus(site, "repartition", 3)
        assert site.sql("SELECT partitions FROM installation") == [(3,)]
        assert asyncio.run(left_behind(site.settings.postgres_url)) == []


@pytest.mark.parametrize("way", ["pooled_url", "session_url", "direct_url"])
async def test_a_pinned_session_commits_as_it_goes_and_is_nobody_elses(pair, way):
    url = getattr(pair, way)
    async with pool_at(url) as other, pinned(url) as own:
        await own.execute(f"CREATE TABLE {way} (n integer UNIQUE)")
        await own.exclude_other_maintenance()
        await own.execute(f"INSERT INTO {way} VALUES ($1)", 1)
        with pytest.raises(Unavailable, match="duplicate"):
            await own.execute(f"INSERT INTO {way} VALUES (1)")
        async with own.transaction(isolation="repeatable_read"):
            await own.execute(f"INSERT INTO {way} VALUES (2)")
            with pytest.raises(KeyError):
                async with own.transaction():
                    await own.execute(f"INSERT INTO {way} VALUES (3)")
                    raise KeyError
            assert await other.fetch(f"SELECT n FROM {way}") == [(1,)]
        await own.execute(f"CREATE TEMPORARY TABLE {way} (n integer)")
        assert await own.value("SHOW transaction_isolation") == "read committed"
        pid = await own.value("SELECT pg_backend_pid()")

        assert await other.fetch(f"SELECT n FROM {way} WHERE n = ANY ($1)", [2, 3]) == [(2,)]
        horizon = "SELECT backend_xmin, backend_xid FROM pg_stat_activity WHERE pid = $1"
        assert await other.fetch(horizon, pid) == [(None, None)]
        async with pinned(url) as second:
            with pytest.raises(HabitusError, match="another replay"):
                await second.exclude_other_maintenance()
    assert await left_behind(url) == []


async def test_a_session_whose_commit_fails_is_not_lent_to_others(pair):
    async with pinned(pair.pooled_url) as own:
        await own.execute("CREATE TEMPORARY TABLE t (n integer UNIQUE INITIALLY DEFERRED)")
        await own.execute("SET idle_session_timeout = 0")  # the second line of defence
        with pytest.raises(Unavailable, match="duplicate"):
            await own.execute("INSERT INTO t VALUES (1), (1)")
        assert await left_behind(pair.pooled_url) == []


async def test_a_url_as_a_host_hands_it_out_finds_the_primary_among_its_hosts(pair):
    hosts = f"{pair.pooler.port},127.0.0.1:{pair.replica.port},127.0.0.1:{pair.primary.port}"
    url = pair.url(hosts) + (
        "?connect_timeout=200&keepalives=1&keepalives_idle=30&tcp_user_timeout=9000&sslmode=prefer"
        "&channel_binding=prefer&target_session_attrs=read-write&application_name=ours"
        "&options=-c%20work_mem%3D5MB&lock_timeout=7s"
    )
    asked = "SELECT current_setting(unnest($1::text[]))"
    names = ["port", "application_name", "work_mem", "lock_timeout"]
    pair.pooler.freeze()
    try:
        async with asyncio.timeout(100), pool_at(url) as database:
            found = [value for (value,) in await database.fetch(asked, names)]
    finally:
        pair.pooler.thaw()
    assert found == [str(pair.primary.port), "ours", "5MB", "7s"]


@pytest.mark.parametrize(
    ("way", "parameters", "cause"),
    [
        ("pooled_url", "search_path=x", "search_path: the pooler refuses it.*ALTER ROLE"),
        ("direct_url", "no_such=1", 'unrecognized configuration parameter "no_such"'),
        ("direct_url", "sslmode=verify-full&sslrootcert=/no/ca", "sslrootcert: /no/ca cannot"),
        ("direct_url", "sslmode=sure", "HABITUS_POSTGRES_URL: `sslmode`"),
    ],
)
async def test_a_parameter_that_cannot_work_is_named(pair, way, parameters, cause):
    async with pool_at(f"{getattr(pair, way)}?{parameters}") as database:
        with pytest.raises(HabitusError, match=cause):
            await database.fetch("SELECT")
