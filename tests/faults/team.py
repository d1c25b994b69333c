"""Users who act on their answers, as engines do, and whose events race across a lane's topics.

Which of two such events comes first decides the answers, so no other run gives the same.
"""

import asyncio
import time
from collections import Counter
from itertools import count

from habitus.schemas.partitions import partition_of
from tests.faults.exchange import LIVE
from tests.support.scenes import LONG
from tests.support.story import Events

LIMIT = 3
_CALLERS, _PAYERS, _VISITORS = 6, 2, 3
_OUTAGE_SECONDS = 1.5


class Slots:
    """The calls that a vendor would have at once: from any `proceed` until the engine is done."""

    def __init__(self):
        self.most, self.full_with_others_waiting = [], 0
        self._running, self._waiting, self._ended = set(), set(), set()

    def hear(self, command):
        if command["step_id"] != "bank_call" or (start := command["event_id"]) in self._ended:
            return
        if command["verdict"] == "wait":
            self._waiting.add(start)
        elif command["verdict"] == "proceed":
            self._running.add(start)
            self.most = max(self.most, sorted(self._running), key=len)
        self._waiting -= self._running
        self.full_with_others_waiting += len(self._running) == LIMIT and bool(self._waiting)

    def end(self, *events):
        self._ended.update(event["id"] for event in events)
        self._running -= self._ended

    def problems(self):
        if len(self.most) > LIMIT:
            return [f"the enforced limit of {LIMIT} was exceeded: {self.most} ran at once"]
        return [] if self.full_with_others_waiting else ["no step ever waited at the full limit"]


class Team:
    """`pace` scales every pause."""

    def __init__(self, exchange, partitions, dice, pace=1):
        self.slots, self.outcomes = Slots(), Counter()
        self._exchange, self._dice, self._pace = exchange, dice, pace
        self._racers = [user_on(lane, partitions, "racer") for lane in range(partitions)]
        self._runs, self._outage_ends = count(), 0
        exchange.listeners.append(self.slots.hear)

    def rules(self):
        story, lease = Events(LIVE), {"lease_seconds": LONG}
        for name, rule_type, action, params in (
            ("bank", "parallel_limit", "limit", {"max_parallel": LIMIT, **lease}),
            ("door", "parallel_limit", "limit", {"max_parallel": 100, **lease}),
            ("crm", "protect_dependency", "protect", {}),
            ("wire", "require_approval", "ask", {"approvers": ["cfo", "coo"], "quorum": 2}),
            ("wire", "auto_retry", "retry", {"backoff_ms": 0}),
        ):
            shared = {"scope": "tenant", "enforced": True}
            trigger = {"step_pattern": f"{name}_*"}
            story.rule(f"{name}-{action}", rule_type, trigger, action, params, **shared)
        for user in self._racers:
            trigger, one = {"step_pattern": "seat_*"}, {"max_parallel": 1, **lease}
            story.rule("seat", "parallel_limit", trigger, "limit", one, user_id=user)
        return [{k: v for k, v in event.items() if k != "time"} for event in story.events]

    async def work(self, over):
        """Until the event `over` is set, and all have finished the run that they were in."""

        async def repeat(script, user):
            while not over.is_set():
                run = f"run{next(self._runs)}"
                status = await script(user, run) or "COMPLETED"
                await self._exchange.tell(self._ending(user, run, status))
                await self._pause(0.4 if user in self._racers else 0.8)

        self._over, self._outage_ends = over, time.monotonic() + _OUTAGE_SECONDS * self._pace
        parts = [(self._take_a_seat, user) for user in self._racers]
        parts += [(self._pass_the_gate, "porter")]
        parts += [(self._call_the_bank, f"caller{n}") for n in range(_CALLERS)]
        parts += [(self._pay, f"payer{n}") for n in range(_PAYERS)]
        parts += [(self._visit, f"visitor{n}") for n in range(_VISITORS)]
        async with asyncio.TaskGroup() as group:
            for script, user in parts:
                group.create_task(repeat(script, user))

    async def _take_a_seat(self, user, run):
        """Two starts race for one slot. This is also the pulse of the user's lane."""
        exchange = self._exchange
        starts = [exchange.step("started", user, run, "seat_take") for _ in range(2)]
        async with exchange.beat(f"lane {self._racers.index(user)}"):
            await exchange.race(*starts)
            verdicts = [(await exchange.command(start))["verdict"] for start in starts]
        self.outcomes[f"seat: {' and '.join(verdicts)}"] += 1

    async def _pass_the_gate(self, user, run):
        exchange = self._exchange
        async with exchange.beat("the gate"):
            await exchange.tell(start := exchange.step("started", user, run, "door_pass"))
            await exchange.verdict(start)

    async def _call_the_bank(self, user, run):
        exchange = self._exchange
        await exchange.tell(start := exchange.step("started", user, run, "bank_call"))
        self.outcomes[f"bank: {await exchange.verdict(start)}"] += 1
        await self._pause(1)
        self.slots.end(start, done := exchange.step("completed", user, run, "bank_call"))
        await exchange.tell(done)

    async def _pay(self, user, run):
        """The second approval may race with a rejection, and two starts race for one retry."""
        exchange = self._exchange

        def step(what, **fields):
            return exchange.step(what, user, run, "wire_pay", **fields)

        def answer(person, choice):
            fields = {"request_id": start["id"], "decided_by": person, "choice": choice}
            return exchange.event("decision-made", user, **fields)

        await exchange.tell(start := step("started"), answer("cfo", "approve"))
        await exchange.race(answer("coo", "approve"), answer("cfo", "reject"))
        self.outcomes[f"payment: {(verdict := await exchange.verdict(start))}"] += 1
        if verdict == "approve":
            await exchange.tell(step("failed", error={"code": "429"}))
            await exchange.race(*(starts := [step("started"), step("started")]))
            verdicts = [(await exchange.command(again))["verdict"] for again in starts]
            self.outcomes[f"retry: {' and '.join(verdicts)}"] += 1
            await exchange.tell(answer("cfo", "approve"), answer("coo", "approve"))  # too late
        return "CANCELLED"

    async def _visit(self, user, run):
        """The protected vendor is down at first. A step that is still held at the end gives up."""
        exchange = self._exchange

        async def take_turn():
            await exchange.verdict(start)
            if (first := await exchange.command(start))["verdict"] == "wait":
                self.outcomes[f"held: {first['params']['state']}"] += 1
                await asyncio.sleep((await exchange.command(start, 2))["delay_ms"] / 1000)

        await exchange.tell(start := exchange.step("started", user, run, "crm_call"))
        turn, over = asyncio.create_task(take_turn()), asyncio.create_task(self._over.wait())
        try:
            await asyncio.wait([turn, over], return_when=asyncio.FIRST_COMPLETED)
        finally:
            over.cancel()
            is_still_held = turn.cancel()
        if is_still_held:
            return "CANCELLED"
        turn.result()
        if time.monotonic() > self._outage_ends:
            await exchange.tell(exchange.step("completed", user, run, "crm_call"))
            return await self._pause(1)
        failure = {"error": {"code": "503"}}
        await exchange.tell(exchange.step("failed", user, run, "crm_call", **failure))
        return "FAILED"

    def _ending(self, user, run, status):
        return self._exchange.event("uow-completed", user, uow_id=run, status=status)

    async def _pause(self, most):
        await asyncio.sleep(self._dice.uniform(most / 4, most) * self._pace)


def user_on(lane, partitions, name):
    users = (f"{name}{n}" for n in count())
    return next(user for user in users if partition_of(user, partitions) == lane)
