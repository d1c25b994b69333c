"""The fault test in short: one fault of each family, and each safeguard taken out."""

import asyncio

import pytest

from tests.faults import aftermath, faults
from tests.faults.load import Load
from tests.faults.mutants import MUTANTS
from tests.faults.trial import trial
from tests.support.deployment import run
from tests.support.services import own_stack

PLAN = [
    (faults.freeze_in_commit, faults.flush_redis),
    (faults.kill_in_commit, faults.freeze_redis),
    (faults.kill_postgres, faults.leave_and_join),
    (faults.kill_kafka,),
]
PACE = {"seconds": 3, "seed": 3}
SETTINGS = {"session_seconds": 6, "cache_rows": 500}


@pytest.fixture(scope="module")
def servers():
    with own_stack() as started:
        yield started


@pytest.fixture(scope="module")
def load():
    return Load(3000, len(PLAN), seed=2, partitions=3)


@pytest.fixture(scope="module")
def runs(servers, load, tmp_path_factory):
    """The fault-free run and the two mutants, side by side since they mostly wait."""
    folder = tmp_path_factory.mktemp("runs")

    async def play(name, plan=(), workers=1):
        async with trial(servers[1], folder / name, load, **SETTINGS) as one:
            if name in MUTANTS:
                await MUTANTS[name](one.cluster.database)
            await one.play(plan, workers=workers, **PACE)
            return name, one

    async def play_all():
        late_commit = play("fencing", [(faults.freeze_in_commit,)], workers=2)
        return dict(await asyncio.gather(play("fault-free"), play("deduplication"), late_commit))

    return run(play_all())


def test_without_fencing_a_late_commit_spoils_the_counts(runs):
    differences = runs["fencing"].census.differences(runs["fault-free"].census)
    assert any("rows whose counters differ" in one for one in differences), differences


def test_without_deduplication_steps_are_answered_and_counted_twice(runs):
    mutant = runs["deduplication"]
    assert any("several first answers" in one for one in mutant.problems), mutant.problems
    assert mutant.census.differences(runs["fault-free"].census)


async def test_faults_change_nothing(servers, load, runs, tmp_path):
    (stack, services), reference = servers, runs["fault-free"]
    assert reference.problems == []
    async with trial(services, tmp_path / "faults", load, stack=stack, **SETTINGS) as one:
        await one.play(PLAN, workers=3, **PACE)
        assert one.problems + one.census.differences(reference.census) == []
        assert one.copies_compared and len(one.timings()) == sum(map(len, PLAN))
        assert await aftermath.reset_group(one.cluster) == []
        altered = await aftermath.alter_a_row(one.cluster)
        assert await aftermath.verify_by_replay(one.cluster, altered) == []
