"""Rules that are deleted around each fault, and a step that keeps asking by every way there is."""

import asyncio
import re
import time
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from itertools import count

import httpx

from habitus.client import Habitus, Stopped
from tests.faults.cluster import Broken
from tests.faults.exchange import LIVE, Wait

CLIENT = "the client's copy"
_WAYS = ("/v1/decide", "/v1/decide?in_order=true", "Kafka", CLIENT)
_PAUSE, _HTTP_SECONDS = 0.4, 5
_numbers = count(1)


class Record:
    """Which rule answered which way. A client hears of a deletion a moment after its author."""

    def __init__(self):
        self.deleted_at, self.last, self.late = {}, {}, defaultdict(list)
        self._dropped = set()  # by the client

    def note(self, way, asked_at, rule_id):
        """`rule_id` is None if no rule stopped the step."""
        gone = {rule for rule, at in self.deleted_at.items() if at < asked_at}
        if rule_id in (self._dropped if way == CLIENT else gone):
            self.late[rule_id, way].append(asked_at - self.deleted_at[rule_id])
        if way == CLIENT:
            self._dropped |= gone - {rule_id}
        self.last[way] = rule_id

    def all_say(self, rule_id):
        return self.last == dict.fromkeys(_WAYS, rule_id)

    def take_problems(self):
        late, self.late = self.late, defaultdict(list)
        return [
            f"the deleted rule {rule} answered through {way}, {len(after)} times, "
            f"{min(after):.1f} to {max(after):.1f} s after its deletion was acknowledged"
            for (rule, way), after in late.items()
        ]


class Owner:
    """A user who has one rule at a time, which stops the step. `served` has HTTP's answers."""

    def __init__(self, user, exchange, http, client):
        self.user, self.record, self.served, self.rule_id = user, Record(), [], None
        self._exchange, self._http, self._client = exchange, http, client
        self._deleting = asyncio.Lock()

    async def save(self):
        self.rule_id = f"doomed-{next(_numbers)}"
        rule = {"rule_type": "conditional_skip", "action": {"type": "stop"}}
        rule["trigger_condition"] = {"step_pattern": "doomed_*"}
        await self._call("PUT", f"/v1/users/{self.user}/rules/{self.rule_id}", rule)

    async def delete(self):
        """A 404 says that an attempt which timed out has done it."""
        async with self._deleting:
            if self.rule_id not in self.record.deleted_at:
                path = f"/v1/users/{self.user}/rules/{self.rule_id}"
                await self._call("DELETE", path, also=404)
                self.record.deleted_at[self.rule_id] = time.time()

    async def ask(self, over):
        async def repeat(way):
            while not over.is_set():
                asked_at = time.time()
                async with self._exchange.beat(f"{way} for {self.user}"):
                    rule_id = await (self._run_step() if way == CLIENT else self._decide(way))
                self.record.note(way, asked_at, rule_id)
                if way == CLIENT and (at := self.record.deleted_at.get(rule_id)):
                    self._exchange.waits.append(Wait(f"{way} to drop {rule_id}", at, asked_at))
                await asyncio.sleep(_PAUSE)

        async with asyncio.TaskGroup() as group:
            for way in _WAYS:
                group.create_task(repeat(way))

    async def flush(self):
        return await self._client.aflush()

    async def _decide(self, way):
        event = self._exchange.step("started", self.user, f"ask{next(_numbers)}", "doomed_call")
        event["time"] = round(time.time() * 1000)
        if way == "Kafka":
            await self._exchange.tell(event)
            return (await self._exchange.command(event))["rule_id"]
        self._exchange.offer(event)
        self.served.append(command := (await self._call("POST", way, event)).json())
        return command["rule_id"]

    async def _run_step(self):
        try:
            await self._client.step("doomed", "own")(_nothing)()
        except Stopped as stopped:
            return re.search(r"doomed-\d+", str(stopped))[0]
        return None

    async def _call(self, method, path, body=None, also=None):
        while True:
            with suppress(httpx.TransportError):
                response = await self._http.request(method, path, json=body)
                if response.is_success or response.status_code == also:
                    return response
                if response.status_code not in (503, 504):
                    raise Broken(f"{method} {path} got {response.status_code}: {response.text}")
            await asyncio.sleep(_PAUSE)


@asynccontextmanager
async def owner(user, exchange, api_url):
    options = {"headers": {"X-Tenant": LIVE}, "timeout": _HTTP_SECONDS, "verify": False}
    async with httpx.AsyncClient(base_url=api_url, **options) as http:
        with Habitus(user, api_url=api_url, tenant=LIVE) as client:
            yield Owner(user, exchange, http, client)


async def _nothing():
    pass
