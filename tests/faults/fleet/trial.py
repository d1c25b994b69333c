"""Clients call a vendor through its outage, while the worker that has their gate is killed."""

import asyncio
import time
from dataclasses import dataclass
from itertools import groupby

from habitus.schemas.partitions import partition_of, role_key
from tests.faults import aftermath
from tests.faults.cluster import Cluster, lanes_of
from tests.faults.fleet.clients import Clients
from tests.faults.fleet.vendor import Vendor
from tests.support.deployment import Deployment
from tests.support.story import Events

_PARTITIONS = 4
_GATE_LANE = f"role/{partition_of(role_key('default', ''), _PARTITIONS)}"
_DEPENDENCY = "SELECT body ->> 'state' FROM state WHERE kind = 'dependency'"
_LEFT_OVER = "SELECT kind FROM state WHERE kind IN ('held', 'shared_slot', 'waiter')"


@dataclass(frozen=True)
class Options:
    clients: int = 200
    limit: int = 3  # calls at once, as the shared rule has it
    hidden: float = 8  # calls a second that the vendor takes
    rate: float = 6  # runs that the clients would begin in a second, if none had to wait
    seconds: float = 10  # of health before the outage, and of the outage before the kill
    kills: tuple[str, ...] = ("outage", "drain")
    enforce: bool = True


async def play(services, folder, options, say=print):
    """Returns its figures, with the `problems` among them."""
    with (
        Deployment(
            services, folder, _PARTITIONS, clock_enabled=True, session_seconds=6
        ) as deployment,
        Vendor(options.hidden) as vendor,
    ):
        async with Cluster(deployment) as cluster:
            await asyncio.gather(cluster.start_worker(), cluster.start_worker())
            await asyncio.to_thread(deployment.start_api)
            return await _Trial(cluster, vendor, options, say).play()


class _Trial:
    def __init__(self, cluster, vendor, options, say):
        self._cluster, self._vendor, self._options, self._say = cluster, vendor, options, say
        self._deployment, self._waiting_at_kills = cluster.deployment, {}
        self._clients = Clients(options.clients, self._deployment.api_url, vendor.url, options.rate)

    async def play(self):
        cluster, vendor, clients = self._cluster, self._vendor, self._clients
        self._save_rules()
        await asyncio.to_thread(clients.start)
        self._say("the clients have connected")
        try:
            await asyncio.sleep(self._options.seconds)
            await cluster.until(lambda: clients.done, "a first run")
            vendor.is_down, down_at = True, time.monotonic()
            self._say(f"the vendor is down, after {len(clients.done)} runs")
            await cluster.until(self._is_down, "habitus to notice the outage")
            await asyncio.sleep(self._options.seconds)
            await self._kill("outage")
            vendor.is_down, up_at, done = False, time.monotonic(), len(clients.done)
            self._say(f"the vendor is back, and {self._waiting()} runs wait")
            await cluster.until(lambda: len(clients.done) > done + self._waiting() / 5, "the drain")
            await self._kill("drain")
        finally:
            clients.begin_no_more()
        await cluster.until(clients.have_ended, "every run to end")
        seconds = {"outage": up_at - down_at, "drain": time.monotonic() - up_at}
        await cluster.settle()
        await cluster.stop_workers()
        self._say("verifying by replay")
        changes = self._deployment.outputs("memory-changes")
        states = [one["state"] for one in changes if one["type"] == "dependency-changed"]
        return {
            "runs": len(clients.begun),
            "lost": len(clients.lost),
            "most_at_once": vendor.most_at_once,
            "calls": {str(status): count for status, count in sorted(vendor.statuses.items())},
            "states": [state for state, _ in groupby(states)],
            "waiting_at_kills": self._waiting_at_kills,
            "seconds": {name: round(span, 1) for name, span in seconds.items()},
            "problems": self._problems() + await aftermath.verify_by_replay(cluster),
        }

    def _save_rules(self):
        story, calls = Events(), {"step_pattern": "vendor_*"}
        story.rule("safe", "protect_dependency", calls, "protect", scope="tenant")
        if self._options.enforce:
            limit = {"max_parallel": self._options.limit}
            story.rule(
                "few", "parallel_limit", calls, "limit", limit, scope="tenant", enforced=True
            )
        for event in story.events:
            del event["time"]
            self._deployment.connected(lambda session, event=event: session.write(event))

    async def _is_down(self):
        return [tuple(row) for row in await self._cluster.database.fetch(_DEPENDENCY)] == [
            ("down",)
        ]

    def _waiting(self):
        clients = self._clients
        return len(clients.begun) - len(clients.done) - len(clients.lost)

    async def _kill(self, phase):
        """The other takes over when the session has ended, and then a new one joins."""
        if phase not in self._options.kills:
            return
        cluster = self._cluster
        worker = await cluster.until(self._gate_keeper, "a worker to have the gate")
        self._waiting_at_kills[phase] = self._waiting()
        cluster.kill_worker(worker)
        self._say(f"killed worker {worker.number} in the {phase}, with {self._waiting()} runs open")
        await cluster.until(self._gate_keeper, "the other worker to take the gate")
        await cluster.start_worker()

    def _gate_keeper(self):
        keepers = [worker for worker in self._cluster.workers if _GATE_LANE in lanes_of(worker)]
        return keepers[0] if len(keepers) == 1 else None

    def _problems(self):
        clients, vendor, limit = self._clients, self._vendor, self._options.limit
        found = {
            "runs that were lost": clients.lost,
            "runs that the vendor did not serve just once": [
                path for path in clients.done if vendor.served[path] != 1
            ],
            "rows that are left at the gate": self._deployment.sql(_LEFT_OVER),
            "dead letters": [one["detail"] for one in self._deployment.outputs("dead-letters")],
        }
        problems = [
            f"{what}: {len(some)}, such as {some[0]}" for what, some in found.items() if some
        ]
        if vendor.most_at_once > limit:
            problems.append(f"the vendor had {vendor.most_at_once} calls at once, not {limit}")
        return problems
