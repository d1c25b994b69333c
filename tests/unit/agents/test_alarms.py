"""When a worker sends a role lane a tick of its own, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from habitus.drivers.stack import alarms as module
from habitus.engine.interfaces import Commit, Progress
from habitus.memory.fleet.lines import ALARMS
from habitus.memory.kernel.tables import Row
from habitus.schemas.partitions import Lane

LANE, ADDRESS = Lane("role", 1), (ALARMS.kind, "default", "", "", "dependency:crm")
START = 1_000_000


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=START)
    monkeypatch.setattr(module, "wall_clock", lambda: clock.now)
    return clock


def moved(due, through=START):
    row = Row(ADDRESS, LANE, due and b"{}", due)
    return Commit({LANE: Progress(LANE.name, 0, 1, {}, through)}, [row], [])


async def rings(alarms, clock, span, each=lambda: None):
    """The milliseconds at which it rang."""
    found = []
    for clock.now in range(START, START + span, 10):
        each()
        waiting = asyncio.ensure_future(alarms.until_due())
        await asyncio.sleep(0)
        if not waiting.cancel():
            assert waiting.result()[0] == [LANE]
            found.append(clock.now - START)
    return found


async def test_an_alarm_that_is_put_off_again_and_again_or_dropped_never_rings(clock):
    alarms = module.Alarms()
    assert await rings(alarms, clock, 1000, lambda: alarms.follow(moved(clock.now + 20))) == []
    alarms.follow(moved(None))
    assert await rings(alarms, clock, 2000) == []


async def test_one_that_stays_rings_ever_less_often_until_its_lane_is_given_up(clock):
    alarms = module.Alarms()
    alarms.start_from([(LANE, ADDRESS, START + 100)])
    assert await rings(alarms, clock, 2000) == [100, 150, 250, 450, 850, 1650]
    alarms.start_from([])
    assert await rings(alarms, clock, 9000) == []


async def test_a_lane_that_works_off_a_backlog_is_not_flooded(clock):
    alarms = module.Alarms()
    behind = await rings(alarms, clock, 5000, lambda: alarms.follow(moved(clock.now - 60_000, 0)))
    assert 1 < len(behind) < 10


async def test_it_goes_by_the_brokers_clock_if_that_is_ahead(clock):
    alarms = module.Alarms()
    alarms.follow(moved(START + 5100, through=START + 5000))
    assert await rings(alarms, clock, 120) == [100]
