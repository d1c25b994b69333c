"""What is read beside commits that are under way, and what follows one that is lost."""

import asyncio
import random
from functools import partial

import pytest

from habitus.engine import pipeline as pipelines
from habitus.engine.greenlets import run_suspendable
from habitus.engine.pipeline import Pipeline
from habitus.engine.processor import Commit
from habitus.memory.kernel.tables import Row, SourceError
from habitus.schemas.partitions import Lane
from tests.support.unsteady import Services

LANE = Lane("user", 0)
BUCKET = "kind", "t", "ada", ""
ADDRESSES = [(*BUCKET, key) for key in "abc"]


def commit_of(rows=(), seen=()):
    return Commit({}, list(rows), list(seen), [], [], {}, [], {}, {})


@pytest.fixture(autouse=True)
def marks_do_not_gather(monkeypatch):
    monkeypatch.setattr(pipelines, "_MARK_SECONDS", 0)


@pytest.mark.parametrize("seed", range(3))
async def test_a_read_sees_exactly_what_is_decided(seed):
    dice, decided = random.Random(seed), {}
    services = Services(dice, longest_wait=12)
    pipeline = Pipeline(services, services, services, pytest.fail)
    overlay = pipeline.overlay
    for number in range(300):
        address, name = dice.choice(ADDRESSES), b"%d" % number
        body = decided[address] = dice.choice([None, name])
        decided = {address: body for address, body in decided.items() if body}
        row = Row(address, LANE, body, body and number)
        pipeline.add(commit_of([row], [(name, 0, 0, "", "")]), lambda: None)
        match dice.choice(["load", "scan", "seen"] * 3 + ["due", "walk"]):
            case "load":
                assert await run_suspendable(partial(overlay.load, ADDRESSES)) == decided
            case "scan":
                found = (await run_suspendable(partial(overlay.scan, [BUCKET]))).get(BUCKET, {})
                assert {(*BUCKET, key): body for key, body in found.items()} == decided
            case "seen":
                assert await overlay.already_seen([name, b"never"]) == {name}
            case "due":
                found = await run_suspendable(partial(overlay.due, LANE, None, number, 9))
                assert found == sorted((int(body), address) for address, body in decided.items())
            case "walk":
                found = await run_suspendable(partial(overlay.walk, LANE, ADDRESSES[0], 1, "", 9))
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

    pipeline = Pipeline(None, FailingOnce(), FailingOnce(), failures.append)
    for _ in range(3):
        pipeline.add(commit_of(), partial(answered.append, True))
        for _ in range(5):
            await asyncio.sleep(0)
    before = list(calls)
    lost.set()
    await pipeline.drain()
    pipeline.add(commit_of(), partial(answered.append, True))
    await pipeline.drain()
    assert (calls, calls.count(failing), len(failures), answered) == (before, 1, 1, [])
    for waiting in (pipeline.room, pipeline.stored):
        with pytest.raises(SourceError):
            await waiting()
