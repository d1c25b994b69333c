"""The faults. Each strikes, heals what it broke, and notes the times in its `Strike`."""

import asyncio
import logging
import os
import random
import signal
import time
from dataclasses import dataclass, field

from redis.asyncio import Redis

from tests.faults.cluster import Broken, Cluster

logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it reports each retry of an outage


@dataclass
class Strike:
    cluster: Cluster
    dice: random.Random
    times: dict[str, float] = field(default_factory=dict)

    def note(self, moment):
        """`struck`, and for a service `back`."""
        self.times[moment] = time.time()

    def victim(self):
        return self.dice.choice(self.cluster.workers)

    async def linger(self):
        """For up to about a session, which is short in a short run."""
        await asyncio.sleep(self.dice.uniform(1.5, self.cluster.settings.session_seconds - 4))


async def kill(strike):
    strike.note("struck")
    strike.cluster.kill_worker(strike.victim())
    await _replace(strike)


async def kill_in_commit(strike):
    """The commit lands after its worker's death, so its outputs are left for another to send."""
    async with strike.cluster.holding_a_commit(worker := strike.victim()):
        strike.note("struck")
        strike.cluster.kill_worker(worker)
    await _replace(strike)


async def freeze(strike):
    worker = strike.victim()
    await _freeze_until_replaced(strike, worker)
    worker.send_signal(signal.SIGCONT)


async def freeze_in_commit(strike):
    """The commit arrives when other workers have long gone past it."""
    async with strike.cluster.holding_a_commit(worker := strike.victim()):
        await _freeze_until_replaced(strike, worker)
    worker.send_signal(signal.SIGCONT)


async def leave_and_join(strike):
    strike.note("struck")
    await strike.cluster.stop_worker(strike.victim())
    strike.note("left")
    await strike.cluster.start_worker()


async def join_and_leave(strike):
    worker = strike.victim()
    strike.note("struck")
    await strike.cluster.start_worker()
    await strike.cluster.stop_worker(worker)


async def kill_kafka(strike):
    await _restart(strike, "kafka", signal.SIGKILL)


async def stop_kafka(strike):
    await _restart(strike, "kafka", signal.SIGTERM)


async def kill_postgres(strike):
    await _restart(strike, "postgres", signal.SIGKILL)


async def stop_postgres(strike):
    await _restart(strike, "postgres", signal.SIGINT)


async def kill_redis(strike):
    await _restart(strike, "redis", signal.SIGKILL)


async def freeze_redis(strike):
    """Unlike a restart, this leaves Redis with copies that are out of date."""
    pid = strike.cluster.stack.status().processes["redis"].pid
    strike.note("struck")
    os.kill(pid, signal.SIGSTOP)
    try:
        await strike.linger()
    finally:
        os.kill(pid, signal.SIGCONT)
    strike.note("back")


async def flush_redis(strike):
    async with Redis.from_url(strike.cluster.stack.status().redis_url) as redis:
        strike.note("struck")
        await redis.flushall()


KILLS = (kill, kill_in_commit)
OF_WORKERS = (*KILLS, freeze, freeze_in_commit, leave_and_join, join_and_leave)
OUTAGES = (kill_kafka, stop_kafka, kill_postgres, stop_postgres)
OF_REDIS = (kill_redis, freeze_redis, flush_redis)


def draw(rounds, seed):
    """The faults of each round. Every kind comes up before any comes again, some with company."""
    dice, deck, plan = random.Random(seed), [], []
    kinds = (*OF_WORKERS, *OUTAGES, *OF_REDIS)
    for _ in range(rounds):
        deck = deck or dice.sample(kinds, len(kinds))
        fault = deck.pop()
        company = OF_REDIS if fault in OF_WORKERS else (kill, leave_and_join)
        plan.append((fault, dice.choice(company)) if dice.random() < 0.3 else (fault,))
    return plan


async def _replace(strike):
    """At once, as a supervisor would, or only when the others have taken over."""
    if strike.dice.random() < 0.5:
        await asyncio.sleep(strike.cluster.settings.session_seconds + 2)
    await strike.cluster.start_worker()


async def _freeze_until_replaced(strike, worker):
    strike.note("struck")
    worker.send_signal(signal.SIGSTOP)
    await asyncio.sleep(strike.cluster.settings.session_seconds)
    await strike.cluster.catch_up()


async def _restart(strike, server, number):
    stack = strike.cluster.stack
    before = stack.status()
    strike.note("struck")
    os.kill(before.processes[server].pid, number)
    await strike.cluster.until(
        lambda: not stack.status().processes[server].running, f"{server} to stop"
    )
    await strike.linger()
    after = await asyncio.to_thread(stack.up, only_services=True)
    strike.note("back")
    if after.addresses() != before.addresses():
        raise Broken(f"another program took the port of {server} while it was down")
