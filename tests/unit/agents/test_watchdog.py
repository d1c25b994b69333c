"""When a worker counts as stalled, what its probes say then, and how often it is cured."""

from types import SimpleNamespace

import pytest

from habitus.drivers.stack.monitoring import Health
from habitus.drivers.stack.watchdog import Watchdog
from habitus.schemas.errors import Unavailable
from habitus.schemas.partitions import Lane
from habitus.schemas.settings import Settings

LANE, TOPIC = Lane("role", 0), "habitus.to-roles"


class Scene:
    """It stands in for the backlog."""

    def __init__(self):
        self.now, self.end, self.cures, self.reads, self.only_markers = 0, 5, [], 0, False
        self.runner = SimpleNamespace(answered={LANE: {TOPIC: 5}}, awaited="Kafka is silent")
        self.watchdog = Watchdog(Settings(), self.runner, self, self.cure, lambda: self.now)
        self.health = Health(300, lambda: self.now)
        self.health.phase, self.health.stall = "reading", self.watchdog.stall

    async def after(self, seconds, postgres="ok"):
        """Whether it is then alive, and ready."""
        for _ in range(seconds):
            self.now += 1
            await self.watchdog.look()
            self.health.note({"kafka": "ok", "postgres": postgres}, self.now, 0)
        return _passes(self.health.liveness), _passes(self.health.readiness)

    async def cure(self, cause):
        self.cures.append(self.now)

    async def ends(self, partitions):
        return dict.fromkeys(partitions, self.end)

    async def open_transactions(self, spans):
        return {}

    async def has_records(self, spans):
        self.reads += 1
        return not self.only_markers


def _passes(probe):
    try:
        return bool(probe())
    except Unavailable:
        return False


async def test_a_lane_that_is_idle_or_only_behind_is_well():
    scene = Scene()
    assert await scene.after(100) == (True, True)
    scene.end = 10**6
    for offset in range(6, 20):
        scene.runner.answered = {LANE: {TOPIC: offset}}
        assert await scene.after(14) == (True, True)
    assert (scene.cures, scene.reads) == ([], 0)


async def test_one_that_stands_still_is_cured_ever_less_often_and_is_well_with_its_next_answer():
    scene = Scene()
    scene.end = 6
    assert await scene.after(15) == (True, True)
    assert await scene.after(1) == (False, False)
    with pytest.raises(Unavailable, match="in role/0 and none is answered: Kafka is silent"):
        scene.health.liveness()
    await scene.after(360)
    assert scene.cures == [16, 31, 61, 121, 241, 361]
    scene.runner.answered = {LANE: {TOPIC: 6}}
    assert await scene.after(0) == (True, True)


async def test_a_restart_is_the_last_resort_while_a_service_refuses_and_none_while_it_is_away():
    scene = Scene()
    scene.end = 6
    await scene.after(1)
    scene.watchdog.record_restart("Postgres: no space left on device")
    assert await scene.after(299) == (True, False)
    assert "no space left" in scene.watchdog.stall().reason
    assert await scene.after(1) == (False, False)
    assert await scene.after(1000, postgres="refused") == (True, False)


async def test_a_transactions_markers_are_no_work_and_are_read_once():
    scene = Scene()
    scene.end, scene.only_markers = 6, True
    assert await scene.after(100) == (True, True)
    assert (scene.cures, scene.reads) == ([], 1)
    scene.end, scene.only_markers = 7, False
    assert await scene.after(16) == (False, False)
