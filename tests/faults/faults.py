"""The faults. Each strikes, heals what it broke, and notes the times in its `Strike`."""

import asyncio
import logging
import random
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import asyncpg
import orjson

from tests.faults.cluster import Cluster, lanes_of
from tests.faults.exchange import Exchange
from tests.faults.team import user_on
from tests.support.raw_records import Raw, append, batch_of

logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it reports each retry of an outage
_LASTS_SECONDS, _AT_STANDBY_SECONDS, _LAG_SECONDS = 45, 5, 2
_BATCHES_TO_LOSE = 30


@dataclass
class Strike:
    """`delete_rule` is for a fault that is to undo a deletion. Others meet one as they strike."""

    cluster: Cluster
    exchange: Exchange
    dice: random.Random
    delete_rule: Callable[[], Awaitable[None]]
    times: dict[str, float] = field(default_factory=dict)
    facts: dict[str, object] = field(default_factory=dict)

    def note(self, moment):
        """`struck`, and `back` for a service that left none to turn to."""
        self.times[moment] = time.time()

    def victim(self):
        workers = self.cluster.workers
        return self.dice.choice(list(filter(lanes_of, workers)) or workers)

    async def broker(self):
        """One that leads a partition of an input topic."""
        brokers, topics = self.cluster.shape.brokers, self.cluster.topics
        leaders = await asyncio.to_thread(brokers.leaders, topics.inputs[0])
        chosen = self.dice.choice([broker for broker in leaders.values() if broker])
        offices = {
            "controller": await asyncio.to_thread(brokers.controller),
            "coordinator": await asyncio.to_thread(brokers.coordinator, topics.group),
        }
        held = [office for office, broker in offices.items() if broker is chosen]
        self.facts["broker"] = ", ".join([str(chosen.id), *held])
        return chosen

    async def linger(self):
        """For up to about a session, which is short in a short run."""
        await asyncio.sleep(self.dice.uniform(1.5, self.cluster.settings.session_seconds - 4))

    async def outlast(self):
        """Until answers have resumed and have gone on for a moment, so that the cure did it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LASTS_SECONDS):
                for pause in (1, 0):
                    now = time.time()
                    while self.exchange.silent_since(now):
                        self.cluster.check_processes()
                        await asyncio.sleep(0.1)
                    await asyncio.sleep(pause)
                return
        self.facts["uncured"] = self.cluster.complaints()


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


async def freeze_broker(strike):
    await _strike_broker(strike, "freeze")


async def kill_broker(strike):
    await _strike_broker(strike, "kill")


async def stop_broker(strike):
    await _strike_broker(strike, "stop")


async def silence_broker(strike):
    broker = await strike.broker()
    await _silence(strike, broker.relay)
    broker.relay.mend()


async def kill_kafka(strike):
    """All three. They are back once they all serve."""
    brokers = strike.cluster.shape.brokers

    async def each(action):
        await asyncio.gather(*(asyncio.to_thread(getattr(one, action)) for one in brokers))

    strike.note("struck")
    await each("kill")
    await each("start")
    strike.note("back")
    await asyncio.to_thread(brokers.mend)


async def kill_postgres(strike):
    primary = strike.cluster.shape.postgres.primary
    await _take_away(strike, primary.kill, primary.start)


async def stop_postgres(strike):
    primary = strike.cluster.shape.postgres.primary
    await _take_away(strike, primary.stop, primary.start)


async def kill_pooler(strike):
    pooler = strike.cluster.shape.postgres.pooler
    await _take_away(strike, pooler.kill, pooler.start)


async def silence_pooler(strike):
    """Between habitus and PgBouncer."""
    await _silence(strike, strike.cluster.shape.postgres.front)


async def silence_postgres(strike):
    """Behind PgBouncer, which goes on handing those connections out."""
    await _silence(strike, strike.cluster.shape.postgres.address)


async def fail_over(strike):
    await _fail_over(strike, "kill")


async def fail_over_frozen(strike):
    """Connections to the old primary stay open."""
    await _fail_over(strike, "freeze")


async def point_at_standby(strike):
    """Connections that were made meanwhile stay with the standby."""
    pair = strike.cluster.shape.postgres
    strike.note("struck")
    pair.point_at_standby()
    await asyncio.sleep(_AT_STANDBY_SECONDS)
    pair.point_at_primary()
    strike.note("back")
    await strike.outlast()
    pair.address.cut()


async def kill_redis(strike):
    """It comes back with its last snapshot, which may be rounds old, or empty."""
    redis = strike.cluster.shape.redis
    await _do_without_redis(strike, redis.kill, redis.start)


async def freeze_redis(strike):
    """It wakes with copies that are out of date."""
    redis = strike.cluster.shape.redis
    await _do_without_redis(strike, redis.freeze, redis.thaw)


async def silence_redis(strike):
    await _silence(strike, strike.cluster.shape.redis_wire)


async def flush_redis(strike):
    strike.note("struck")
    await asyncio.to_thread(strike.cluster.shape.redis.flush)


async def restore_redis(strike):
    """To a snapshot that has a rule which has been deleted since."""
    redis = strike.cluster.shape.redis
    await asyncio.to_thread(redis.save)
    await strike.delete_rule()
    strike.note("struck")
    await asyncio.to_thread(redis.go_back)
    await asyncio.sleep(3)  # habitus leaves a Redis that has failed alone for a moment


async def bad_header(strike):
    """A header's name is not UTF-8, in the sixth of eight records of one batch."""
    cluster, exchange = strike.cluster, strike.exchange
    lane = strike.dice.randrange(cluster.settings.partitions)
    user = user_on(lane, cluster.settings.partitions, "stranger")
    events = [exchange.step("started", user, f"odd{time.time()}", "odd_call") for _ in range(8)]
    records = [Raw(orjson.dumps(event), key=user.encode()) for event in events]
    records[5] = records[5]._replace(headers=[(b"\xff\xfe", b"x")])
    for event in events:
        exchange.offer(event)
    strike.note("struck")
    batch = cluster.topics.inputs[0], lane, batch_of(records)
    await asyncio.to_thread(append, cluster.settings, batch)
    await strike.outlast()


KILLS = (kill, kill_in_commit)
OF_WORKERS = (*KILLS, freeze, freeze_in_commit, leave_and_join, join_and_leave)
OF_KAFKA = (freeze_broker, kill_broker, stop_broker, silence_broker, kill_kafka)
OF_POSTGRES = (
    *(kill_postgres, stop_postgres, kill_pooler, silence_pooler, silence_postgres),
    *(fail_over, fail_over_frozen, point_at_standby),
)
OF_REDIS = (kill_redis, freeze_redis, silence_redis, flush_redis, restore_redis)
KINDS = (*OF_WORKERS, *OF_KAFKA, *OF_POSTGRES, *OF_REDIS, bad_header)


def draw(faults, seed, kinds=KINDS):
    """The faults of each round. Every kind comes up alone, and after that half have company."""
    dice, deck, plan = random.Random(seed), [], []
    while (left := faults - sum(map(len, plan))) > 0:
        deck = deck or dice.sample(kinds, len(kinds))
        fault = deck.pop()
        company = OF_REDIS if fault in OF_WORKERS else (kill, leave_and_join)
        company += (fail_over,) if fault in (*OF_KAFKA, *OF_REDIS, kill) else ()
        is_alone = len(plan) < len(kinds) or left == 1 or dice.random() < 0.5
        plan.append((fault,) if is_alone else (fault, dice.choice(company)))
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


async def _strike_broker(strike, action):
    broker = await strike.broker()
    strike.note("struck")
    await asyncio.to_thread(getattr(broker, action))
    await strike.outlast()
    await asyncio.to_thread(strike.cluster.shape.brokers.mend)


async def _silence(strike, relay):
    """What is open carries nothing more, while new connections work."""
    strike.note("struck")
    relay.silence()
    await strike.outlast()
    relay.cut()


async def _take_away(strike, end, start):
    strike.note("struck")
    await asyncio.to_thread(end)
    await strike.linger()
    await asyncio.to_thread(start)
    strike.note("back")


async def _do_without_redis(strike, end, start):
    """It is only a cache, so answers are to resume while it is away."""
    strike.note("struck")
    await asyncio.to_thread(end)
    await asyncio.gather(strike.linger(), strike.outlast())
    await asyncio.to_thread(start)
    await asyncio.sleep(3)


async def _fail_over(strike, action):
    """The replica lacks the last batches, and a rule's deletion among them."""
    cluster, pair = strike.cluster, strike.cluster.shape.postgres
    old, replica = pair.primary, await asyncpg.connect(cluster.url_at(pair.replica.url))

    async def lag():
        query = "SELECT sum(batch)::int FROM lanes"
        ((committed,),) = await cluster.database.fetch(query)
        lost = committed - await replica.fetchval(query)
        return lost >= _BATCHES_TO_LOSE and lost

    await asyncio.to_thread(pair.hold_replication)
    await asyncio.gather(strike.delete_rule(), asyncio.sleep(_LAG_SECONDS))
    strike.facts["batches_lost"] = await cluster.until(lag, "commits that the replica lacks")
    await replica.close()
    strike.note("struck")
    await asyncio.to_thread(getattr(old, action))
    await asyncio.to_thread(pair.fail_over, rebuild=False, kill=False)
    await cluster.follow_failover()
    await strike.outlast()
    await asyncio.to_thread(old.kill)
    await asyncio.to_thread(pair.build_replica)
