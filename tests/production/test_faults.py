"""The fault test in short: faults of each family, and safeguards taken out. It judges no timing."""

import pytest

from tests.faults import aftermath, faults
from tests.faults.load import Load
from tests.faults.mutants import MUTANTS
from tests.faults.shape import shape_around
from tests.faults.trial import trial

PLAN = [
    (faults.freeze_in_commit, faults.restore_redis),
    (faults.fail_over, faults.bad_header),
    (faults.freeze_broker, faults.silence_pooler, faults.kill),
]
PACE = {"seconds": 2, "seed": 3}
SETTINGS = {"session_seconds": 6, "cache_rows": 500, "clock_enabled": True, "tick_seconds": 2}


@pytest.fixture(scope="module")
def shape(shared_brokers, tmp_path_factory):
    with shape_around(shared_brokers, tmp_path_factory.mktemp("shape")) as running:
        yield running


async def test_faults_change_nothing(brokers, shape, tmp_path):
    load = Load(2400, len(PLAN), seed=2, partitions=3)
    async with trial(shape, tmp_path / "fault-free", load, **SETTINGS) as reference:
        await reference.play_calmly()
    assert reference.problems == []
    async with trial(shape, tmp_path / "faults", load, **SETTINGS) as run:
        await run.play(PLAN, workers=2, **PACE)
        assert run.problems + run.census.differences(reference.census) == []
        assert len(run.timings) == sum(map(len, PLAN))
        for what in ("copies in Redis compared", "decided from Redis", "decided in a client"):
            assert run.exercised[what]
        altered = await aftermath.alter_a_row(run.cluster)
        assert await aftermath.verify_by_replay(run.cluster, altered) == []


@pytest.mark.parametrize("name", ["doubting-redis"])
async def test_a_safeguard_that_is_taken_out_is_missed(brokers, shape, tmp_path, name):
    mutant, load = MUTANTS[name], Load(500, 1, seed=2, partitions=3)
    async with trial(shape, tmp_path / name, load, mutant, **SETTINGS) as run:
        await run.play([(mutant.fault,)], workers=1, **PACE)
    assert mutant.shows_in(run.problems), run.problems
