"""What a replay, a switch or a restore leaves when it is cut short, and whom it blames."""

import asyncio
import re
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from habitus.drivers.replay import copies, restoring, switching, verifying
from habitus.drivers.replay.history import Inexact
from habitus.drivers.replay.starting import Start
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.storage.postgres.backup.taking import take_backup
from habitus.storage.postgres.connection import Pinned


class Catalogue:
    """A connection that knows only schemas and their comments. Once `dead`, it does nothing."""

    def __init__(self):
        self.comments, self.differences, self.dead = {}, [], False

    async def fetch(self, sql, *args):
        if "pg_namespace" in sql:
            return list(self.comments.items())
        return [(args,)] if "COMMENT ON" in sql else []

    async def execute(self, sql, *args):
        if self.dead:
            raise ConnectionResetError
        if isinstance(sql, tuple):
            self.comments[sql[0]] = sql[1]
        elif found := re.match(r'(CREATE|DROP) SCHEMA .*"(.+)"', sql):
            self.comments[found[2]] = None
            if found[1] == "DROP":
                del self.comments[found[2]]

    def transaction(self, **options):
        return AsyncMock()

    async def cursor(self, sql):
        return SimpleNamespace(fetch=AsyncMock(side_effect=[self.differences, []]))


@pytest.fixture
def postgres():
    return Catalogue()


@pytest.fixture
def site(postgres, monkeypatch):
    for module in (copies, switching, verifying):
        monkeypatch.setattr(module, "rebuild", AsyncMock(return_value=0))
    return SimpleNamespace(
        database=Pinned(postgres, "public"),
        installation=SimpleNamespace(partitions=4),
        check_hash_key=AsyncMock(),
    )


@pytest.mark.parametrize("cause", [asyncio.CancelledError, Unavailable, KeyError])
async def test_a_copy_that_is_cut_short_is_dropped(site, postgres, cause):
    copies.rebuild.side_effect = cause
    with pytest.raises(cause):
        await copies.build_copy(site, "a", Start())
    assert postgres.comments == {}


@pytest.mark.parametrize("cause", [asyncio.CancelledError, Unavailable, Inexact])
async def test_a_restore_whose_switch_fails_leaves_no_copy(site, postgres, cause, monkeypatch):
    monkeypatch.setattr(copies, "prepare", AsyncMock())
    monkeypatch.setattr(restoring.audit, "audited", lambda *_: nullcontext())
    switching.rebuild.side_effect = cause
    backup = SimpleNamespace(stamp=SimpleNamespace(taken_at="then"))
    restorer = restoring._Restorer(
        None, None, backup, restoring.Choices(), None, site.database, None
    )
    with pytest.raises(cause):
        await restorer._in_recorded_order(site)
    assert postgres.comments == {}


async def test_a_copy_that_passed_a_gap_in_a_killed_switch_is_not_exact(site, postgres):
    async def pass_a_gap_and_die(site, target, doubts):
        doubts.gap("records are gone")
        postgres.dead = True
        raise Unavailable

    copy, _ = await copies.build_copy(site, "a", Start())
    switching.rebuild.side_effect = pass_a_gap_and_die
    with pytest.raises(Unavailable):
        await switching.switch(site, None, copy, allow_gaps=True)
    assert (await copies.find_copy(site.database, "a")).gaps


async def test_a_copy_from_before_a_repartition_is_refused_once_that_is_forgotten(site):
    await copies.build_copy(site, "a", Start())
    site.installation.partitions = 16
    copy = await copies.find_copy(site.database, "a")
    with pytest.raises(HabitusError, match="habitus repartition"):
        await switching.switch(site, None, copy, allow_gaps=True)


@pytest.mark.parametrize("comment", [None, "my notes", "[]", '{"ready": true}'])
async def test_a_copy_with_another_comment_is_unfinished(site, postgres, comment):
    postgres.comments["habitus_copy_a"] = comment
    assert not (await copies.find_copy(site.database, "a")).ready


async def test_a_closed_pipe_is_not_blamed_on_postgres(site, postgres, monkeypatch):
    def print_to_a_closed_pipe(difference):
        raise BrokenPipeError

    site.settings = None
    monkeypatch.setattr(verifying, "check_topics", AsyncMock())
    postgres.differences = [("t", "rule", "ada", "", "k", "user/0", None, "{}", None, None, None)]
    with pytest.raises(BrokenPipeError):
        await verifying.verify(site, None, print_to_a_closed_pipe)


async def test_a_database_whose_migrate_did_not_finish_has_nothing_to_back_up(site, tmp_path):
    with pytest.raises(HabitusError, match="habitus migrate"):
        await take_backup(site.database, tmp_path / "b", "0.1.0", print)
    assert not list(tmp_path.iterdir())
