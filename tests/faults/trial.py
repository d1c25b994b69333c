"""One run of a load, with or without faults."""

import asyncio
import random
import time
from contextlib import asynccontextmanager

import orjson

from habitus.streams.publisher import KafkaPublisher
from habitus.streams.reader import KafkaReader
from tests.faults.aftermath import compare_redis
from tests.faults.census import Census
from tests.faults.cluster import Cluster
from tests.faults.faults import Strike
from tests.support.deployment import Deployment

_BEAT = 0.05  # seconds between sends
_AT_ONCE = 2000


@asynccontextmanager
async def trial(services, folder, load, *, stack=None, say=print, **settings):
    """`stack` runs the `services`, if faults are to strike them."""
    folder.mkdir(parents=True)
    with Deployment(services, folder, load.partitions, **settings) as deployment:
        async with Cluster(deployment, stack) as cluster:
            yield Trial(cluster, load, lambda text: say(f"{folder.name}: {text}"))


class Trial:
    def __init__(self, cluster, load, say):
        self.cluster, self.load, self.say = cluster, load, say
        self.census, self.problems, self.copies_compared = Census(), [], 0
        self._strikes, self._published, self._answered = [], [], {}

    async def play(self, plan=(), *, workers=1, seconds=0, seed=0):
        """A round with faults in the `plan` is spread over `seconds`; others go at full speed."""
        dice, faults_of = random.Random(seed), dict(enumerate(plan))
        await asyncio.gather(*(self.cluster.start_worker() for _ in range(workers)))
        for number, records in enumerate(self.load.rounds):
            began, faults = time.monotonic(), faults_of.get(number, ())
            async with asyncio.TaskGroup() as group:
                group.create_task(self._publish(records, seconds if faults else 0))
                for fault in faults:
                    strike = Strike(self.cluster, random.Random(dice.random()))
                    self._strikes.append((number, fault, strike.times))
                    group.create_task(_after(dice.uniform(0.05, 0.2) * seconds, fault, strike))
            await self.cluster.settle()
            compared, stale = await compare_redis(self.cluster)
            self.copies_compared += compared
            self.problems += [f"round {number + 1}: Redis differs at {key}" for key in stale[:1]]
            names = ", ".join(fault.__name__ for fault in faults) or "no fault"
            took = time.monotonic() - began
            self.say(f"round {number + 1} of {len(self.load.rounds)}: {names} ({took:.1f} s)")
        await self.cluster.stop_workers()
        await self._count()
        self.problems += self.census.problems(self.load.steps)

    def timings(self):
        """For each fault, in seconds, by the first answer that was longest in coming."""
        found = []
        for number, fault, times in self._strikes:
            spans = [
                (sent, self._answered[step])
                for step, sent in self._published[number].items()
                if step in self._answered
            ]
            struck = times["struck"]
            sent, answered = max((s for s in spans if s[1] > struck), key=lambda s: s[1] - s[0])
            seconds = {"longest_wait": answered - sent, "answered_again": answered - struck}
            if "back" in times:
                seconds["away"] = times["back"] - struck
            if "left" in times:
                seconds["exit"] = times["left"] - struck
            found.append(
                {"round": number + 1, "fault": fault.__name__}
                | {"steps_in_flight": sum(sent <= struck < answer for sent, answer in spans)}
                | {name: round(value, 2) for name, value in seconds.items()}
            )
        return found

    async def _publish(self, records, seconds):
        """Like an engine, it sends again whatever Kafka may not have taken.

        Until the faults have struck, the second half only trickles, so that none finds it idle.
        """
        self._published.append(sent := {})
        began, done, publisher = time.monotonic(), 0, KafkaPublisher(self.cluster.settings)

        async def send():
            await publisher.send(some)
            return True

        try:
            while done < len(records):
                share = (time.monotonic() - began) / seconds if seconds else 1
                if not all("struck" in times for *_, times in self._strikes):
                    share = min(share, 0.5)
                end = min(max(int(share * len(records)), done + 1), done + _AT_ONCE)
                some, now = records[done:end], time.time()
                await self.cluster.until(send, "Kafka")
                for event in (orjson.loads(r.raw) for r in some if str(r.type).startswith("step")):
                    sent.setdefault((event["tenant"], event["id"]), now)
                done = end
                await asyncio.sleep(_BEAT if seconds else 0)
        finally:
            await publisher.close()

    async def _count(self):
        reader = KafkaReader(self.cluster.settings)
        async for record in reader.read_since(self.cluster.topics.outputs, 0):
            output = self.census.add_output(record.value)
            if output["type"] == "rule-command":
                step = output["tenant"], output["event_id"]
                self._answered.setdefault(step, record.timestamp / 1000)
        query = "SELECT kind, tenant, owner, grp, key, body::text FROM state"
        for row in await self.cluster.database.fetch(query):
            self.census.add_row(*row)


async def _after(seconds, fault, strike):
    await asyncio.sleep(seconds)
    await fault(strike)
