"""What a claim reads of the topic `merges`."""

from contextlib import AsyncExitStack

from habitus.engine.interfaces import Progress
from habitus.schemas.partitions import Lane
from habitus.streams import reader
from habitus.streams.merges import MergeLog

PAGE = 20


async def test_a_lane_with_no_time_reads_its_own_merges_and_not_all_history(
    deployment, monkeypatch
):
    """Such are the lanes that a repartition adds, which also gives the installation a new id."""
    topic, fetched, read = deployment.topic("events"), [], reader._read

    async def counting(*arguments):
        async for record in read(*arguments):
            fetched.append(record)
            yield record

    def steps(number, count, size=1):
        return [Progress(f"user/{number}", 1, n, {topic: n * size}, 0) for n in range(1, count + 1)]

    async def ahead(number):
        fetched.clear()
        lane = Lane("user", number)
        found = await log.read("current", {lane: Progress(lane.name, 2, 0, {}, 0)})
        return [offsets[topic] for offsets in found[lane].ahead]

    monkeypatch.setattr(reader, "_PAGE", PAGE)
    monkeypatch.setattr(reader, "_read", counting)
    async with AsyncExitStack() as stack:
        stack.push_async_callback((log := MergeLog(deployment.settings)).close)
        for number in range(3):
            await log.write("former", steps(number, 10 * PAGE))
        assert await ahead(3) == [] and len(fetched) == PAGE

        await log.write("current", [*steps(1, 10 * PAGE), *steps(2, 10 * PAGE)])
        await log.write("current", [*steps(3, 50, size=9), *steps(3, 50), *steps(0, 30)])
        assert await ahead(3) == list(range(1, 51))  # of those with one number, the last holds
        assert len(fetched) <= 130 + 2 * PAGE
        assert await ahead(1) == list(range(1, 10 * PAGE + 1))
