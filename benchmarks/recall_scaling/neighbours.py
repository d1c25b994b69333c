"""How late another tenant's answers are on the same lane, while a history is indexed."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from statistics import median

import orjson

from benchmarks.recall_scaling.histories import History
from benchmarks.recall_scaling.stores import copy_to_postgres, new_stack
from benchmarks.speed.check import BenchmarkError
from habitus.drivers.connect import backend_for
from habitus.engine.publishing import Outgoing
from habitus.memory.recall.queries import profile_of
from habitus.service.backend import Backend
from habitus.service.nightly.backfill import index_everyone
from habitus.service.nightly.users import Tenant, User
from tests.support import history as made_up
from tests.support.services import Services

_AT_ONCE, _PAUSE_SECONDS = 1000, 0.02


async def measure(history: History, services: Services) -> None:
    async with AsyncExitStack() as ending:
        deployment = new_stack(ending, services)
        deployment.start_worker()
        backend = await ending.enter_async_context(backend_for(deployment.settings))
        await _answer_time(backend)
        await _meanwhile(backend, "nothing happens", asyncio.sleep(2))
        turns = [turn | {"tenant": "new"} for turn in made_up.turns(history.turns)]
        await _meanwhile(backend, f"{len(turns):,} turns arrive", _flood(backend, turns))
        await copy_to_postgres(deployment, made_up.without_index(history.rows))
        await _meanwhile(backend, "as many of 0.1.0's are indexed", index_everyone(backend))
        for tenant in ("new", "default"):
            if (await User(Tenant(tenant, backend), "ada").read(profile_of)).indexed != len(turns):
                raise BenchmarkError(f"the index of the tenant {tenant} is not whole")


async def _flood(backend: Backend, turns: list[dict]) -> None:
    for first in range(0, len(turns), _AT_ONCE):
        some = turns[first : first + _AT_ONCE]
        await backend.publisher.apply([Outgoing.of(orjson.dumps(turn)) for turn in some])


async def _meanwhile(backend: Backend, name: str, work: Awaitable[None]) -> None:
    task, times, began = asyncio.ensure_future(work), [], time.perf_counter()
    while not task.done():
        times.append(await _answer_time(backend))
        await asyncio.sleep(_PAUSE_SECONDS)
    await task
    print(
        f"while {name} ({time.perf_counter() - began:.0f} s), another tenant's step is answered in "
        f"{1000 * median(times):.0f} ms, and at worst {1000 * max(times):.0f} ms",
        flush=True,
    )


async def _answer_time(backend: Backend) -> float:
    step = {"type": "step-started", "user_id": "bo", "step": {"id": "read"}}
    began = time.perf_counter()
    outputs = await Tenant("other", backend).write(step | {"uow_id": str(began)})
    if [output.get("verdict") for output in outputs] != ["proceed"]:
        raise BenchmarkError(f"a step was answered with {outputs}")
    return time.perf_counter() - began
