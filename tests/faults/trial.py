"""One run of a load, with or without faults."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import orjson

from habitus.engine.topics import SERVED
from habitus.streams.reader import KafkaReader
from tests.faults.aftermath import compare_redis
from tests.faults.census import Census
from tests.faults.cluster import Cluster
from tests.faults.deletions import owner
from tests.faults.exchange import LIVE, over_kafka
from tests.faults.faults import Strike
from tests.faults.team import Team
from tests.support.deployment import Deployment

_BEAT = 0.25  # seconds between sends
_AT_ONCE = 2000
_FAULT_SECONDS = 200


@asynccontextmanager
async def trial(shape, folder, load, mutant=None, *, say=print, **settings):
    folder.mkdir(parents=True)
    with _Deployment(shape.services, folder, load.partitions, **settings) as deployment:
        deployment.shape, deployment.variables = shape, mutant.variables if mutant else {}
        async with Cluster(deployment, shape) as cluster:
            if mutant:
                await mutant.edit(cluster)
            commands = cluster.topics.output_of["rule-command"]
            async with over_kafka(cluster.settings, commands) as exchange:
                yield Trial(cluster, exchange, load, say)


class _Deployment(Deployment):
    def spawn(self, *arguments, **variables):
        return super().spawn(*arguments, **self.variables, **variables)

    async def _remove(self):
        """A run that broke off may have left a service away, or the pooler's connections silent."""
        self.services = self.shape.direct
        with suppress(Exception):
            await asyncio.wait_for(super()._remove(), 10)


class Trial:
    """`timings` has an entry for each fault, and `exercised` counts what the checks have seen."""

    def __init__(self, cluster, exchange, load, say):
        self.cluster, self.load, self.say = cluster, load, say
        self.census, self.problems, self.timings, self.exercised = Census(), [], [], Counter()
        self._exchange = exchange

    async def play_calmly(self):
        """The load alone, at full speed, on one worker."""
        await self.cluster.start_worker()
        for number, records in enumerate(self.load.rounds, 1):
            for start in range(0, len(records), _AT_ONCE):
                await self._exchange.publish(records[start : start + _AT_ONCE])
            await self._settle(number)
        await self._count()

    async def play(self, plan, *, seconds, seed, workers=3):
        """Each round's load is spread over `seconds`, while a team and two rules' owners work."""
        cluster, exchange, dice = self.cluster, self._exchange, random.Random(seed)
        team = Team(exchange, self.load.partitions, random.Random(seed))
        await exchange.tell(*team.rules())
        await asyncio.gather(
            cluster.start_server(), *(cluster.start_worker() for _ in range(workers))
        )
        await cluster.settle()
        async with AsyncExitStack() as stack:
            owners = [
                await stack.enter_async_context(owner(user, exchange, cluster.server.url))
                for user in ("early", "late")
            ]
            for number, (records, faults) in enumerate(zip(self.load.rounds, plan, strict=True), 1):
                began = time.monotonic()
                strikes = {
                    fault: Strike(cluster, exchange, random.Random(dice.random()), owners[0].delete)
                    for fault in faults
                }
                self.say(
                    f"round {number} of {len(plan)}: {' and '.join(f.__name__ for f in faults)}"
                )
                try:
                    await self._play_round(records, seconds, strikes, team, owners)
                finally:
                    found = [problem for one in owners for problem in one.record.take_problems()]
                    self._note_problems(number, found)
                await self._settle(number)
                self._time(number, strikes, time.monotonic() - began)
        await self._count(owners)
        self.problems += team.slots.problems()
        self.exercised += team.outcomes
        self.exercised["at the full limit, with others waiting"] = (
            team.slots.full_with_others_waiting
        )

    async def _play_round(self, records, seconds, strikes, team, owners):
        cluster, exchange, over = self.cluster, self._exchange, asyncio.Event()

        def have_struck():
            return all("struck" in strike.times for strike in strikes.values())

        async def delete_rules():
            while not have_struck():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await asyncio.gather(owners[0].delete(), _after(1, owners[1].delete))

        async def finish(work, what):
            task = group.create_task(work) if asyncio.iscoroutine(work) else work
            await cluster.until(task.done, what)

        async with asyncio.TaskGroup() as group:
            working = [group.create_task(one.ask(over)) for one in owners]
            working.append(group.create_task(team.work(over)))
            for one in owners:
                await finish(one.save(), "a rule to be saved")
            await cluster.until(
                lambda: all(one.record.all_say(one.rule_id) for one in owners),
                lambda: f"new rules to answer, in the place of {[o.record.last for o in owners]}",
            )
            publishing = group.create_task(self._publish(records, seconds, have_struck))
            deleting = group.create_task(delete_rules())
            striking = {
                fault: group.create_task(_after(one.dice.uniform(0.1, 0.3) * seconds, fault, one))
                for fault, one in strikes.items()
            }
            for fault, task in striking.items():  # its own waits run out first, and say more
                await cluster.until(task.done, f"{fault.__name__} to heal", _FAULT_SECONDS)
            healed = time.time()
            await cluster.until(
                lambda: not exchange.silent_since(healed),
                lambda: f"answers to resume for {', '.join(exchange.silent_since(healed))}",
            )
            await finish(publishing, "Kafka to take the load")
            await finish(deleting, "the rules' deletions to be acknowledged")
            await cluster.until(
                lambda: all(one.record.all_say(None) or one.record.late for one in owners),
                lambda: f"deleted rules to stop answering: {[o.record.last for o in owners]}",
            )
            over.set()
            for task in working:
                await finish(task, "the steps under way to get their verdicts")
        for one in owners:
            await cluster.until(one.flush, "a client to send its events")

    async def _publish(self, records, seconds, have_struck):
        """Until the faults have struck, the second half trickles, so that none finds it idle."""
        began, done = time.monotonic(), 0
        while done < len(records):
            share = min((time.monotonic() - began) / seconds, 1 if have_struck() else 0.5)
            end = min(max(int(share * len(records)), done + 1), done + _AT_ONCE)
            await self._exchange.publish(records[done:end])
            done = end
            await asyncio.sleep(_BEAT)

    async def _settle(self, number):
        await self.cluster.settle()
        compared, stale = await compare_redis(self.cluster)
        self.exercised["copies in Redis compared"] += compared
        self._note_problems(number, [f"Redis differs at {key}" for key in stale[:1]])

    def _note_problems(self, number, problems):
        for problem in problems:
            self.problems.append(f"round {number}: {problem}")
            self.say(f"PROBLEM: {problem}")

    def _time(self, number, strikes, took):
        """Answers had resumed when the longest wait ended, counted from the fault or the return."""
        waits = self._exchange.waits
        for fault, strike in strikes.items():
            struck = strike.times["struck"]
            since = strike.times.get("back", struck)
            seconds, what = max((one.ended - max(one.began, since), one.what) for one in waits)
            timing = {"round": number, "fault": fault.__name__, "alone": len(strikes) == 1}
            timing |= {"resumed": round(seconds, 1), "slowest": what, **strike.facts}
            timing["in_flight"] = sum(one.began <= struck < one.ended for one in waits)
            for moment in strike.times.keys() - {"struck"}:
                timing[moment] = round(strike.times[moment] - struck, 1)
            self.timings.append(timing)
            figures = ", ".join(f"{name} {value}" for name, value in list(timing.items())[3:])
            self.say(f"  {fault.__name__} at {time.strftime('%T', time.gmtime(struck))}: {figures}")
        self.say(f"  the round took {took:.0f} s")
        waits.clear()

    async def _count(self, owners=()):
        cluster, steps = self.cluster, self._exchange.steps
        await cluster.stop_workers()
        reader = KafkaReader(cluster.settings)
        async for record in reader.read_since(cluster.topics.outputs, 0):
            self.census.add_output(record.value)
        for one in owners:
            for command in one.served:
                self.census.add_output(orjson.dumps(command))
            self.exercised["rules deleted"] += len(one.record.deleted_at)
            async for record in reader.read_since(cluster.topics.inputs, 0, key=one.user):
                if record.key == one.user.encode():
                    self._note_decided(record)
        query = "SELECT kind, tenant, owner, grp, key, body::text FROM state"
        for row in await cluster.database.fetch(query):
            self.census.add_row(*row)
        self.exercised["step events"] = len(steps)
        self.problems += self.census.problems(steps | self.load.steps)

    def _note_decided(self, record):
        """A client names its events itself, so the topics say which there were."""
        event = orjson.loads(record.value)
        if self.cluster.topics.type_of.get(record.topic, event.get("type")).startswith("step-"):
            self._exchange.steps.add((LIVE, event["id"]))
        self.exercised["decided in a client"] += "client_verdict" in event
        self.exercised["decided from Redis"] += SERVED in dict(record.headers)


async def _after(seconds, work, *arguments):
    await asyncio.sleep(seconds)
    await work(*arguments)
