"""What is read beside commits that are under way, and what follows one that is lost."""

import asyncio
import random
from functools import partial

import pytest

from habitus.drivers.stack import pipeline as pipelines
from habitus.drivers.stack.pipeline import Pipeline
from habitus.engine.greenlets import run_suspendable
from habitus.engine.interfaces import Commit
from habitus.memory.kernel.tables import Row, SourceError
from habitus.schemas.partitions import Lane
from tests.support.unsteady import Services

LANE = Lane("user", 0)
BUCKET = "clock", "t", "ada", ""
ADDRESSES = [(*BUCKET, key) for key in "abc"]


def hand_to(pipeline, rows=(), seen=()):
    pipeline.commit(commit := Commit({}, list(rows), list(seen)))
    pipeline.send(commit)


@pytest.fixture(autouse=True)
def marks_do_not_gather(monkeypatch):
    monkeypatch.setattr(pipelines, "_MARK_SECONDS", 0)


@pytest.mark.parametrize("seed", range(3))
async def test_a_read_sees_exactly_what_is_decided(seed):
    dice, decided = random.Random(seed), {}
    services = Services(dice, longest_wait=12)
    pipeline = Pipeline(services, services, services, lambda _: None, pytest.fail)
    for number in range(300):
        address, name = dice.choice(ADDRESSES), b"%d" % number
        body = decided[address] = dice.choice([None, name])
        decided = {address: body for address, body in decided.items() if body}
        row = Row(address, LANE, body, body and number)
        hand_to(pipeline, [row], [(name, 0, 0, "", "")])
        match dice.choice(["load", "scan", "seen"] * 3 + ["due", "walk"]):
            case "load":
                assert await run_suspendable(partial(pipeline.load, ADDRESSES)) == decided
            case "scan":
                found = (await run_suspendable(partial(pipeline.scan, [BUCKET]))).get(BUCKET, {})
                assert {(*BUCKET, key): body for key, body in found.items()} == decided
            case "seen":
                asking = partial(pipeline.already_seen, [name, b"never"])
                assert await run_suspendable(asking) == {name}
            case "due":
                found = await run_suspendable(partial(pipeline.due, LANE, None, number, 9))
                assert found == sorted((int(body), address) for address, body in decided.items())
            case "walk":
                found = await run_suspendable(partial(pipeline.walk, LANE, ADDRESSES[0], 1, "", 9))
                assert [address for address, _ in found] == sorted(decided)
    await pipeline.drain()
    assert services.reads_beside_a_commit


@pytest.mark.parametrize("failing", ["commit", "send"])
async def test_nothing_goes_on_behind_a_call_that_failed(failing):
    calls, failures, answered, lost = [], [], [], asyncio.Event()

    class FailingOnce:
        async def call(self, name):
            calls.append(name)
            if name == failing and not lost.is_set():
                await lost.wait()
                raise SourceError("the connection was lost")
            return []

        def commit(self, *_):
            return self.call("commit")

        def send(self, *_):
            return self.call("send")

    pipeline = Pipeline(None, FailingOnce(), FailingOnce(), answered.append, failures.append)
    for _ in range(3):
        hand_to(pipeline)
        for _ in range(5):
            await asyncio.sleep(0)
    before = list(calls)
    lost.set()
    await pipeline.drain()
    with pytest.raises(SourceError):
        hand_to(pipeline)
    await pipeline.drain()
    assert (calls, calls.count(failing), len(failures), answered) == (before, 1, 1, [])
    for waiting in (pipeline.room, pipeline.stored):
        with pytest.raises(SourceError):
            await waiting()
