"""The simulator in the place of the HTTP server."""

import asyncio
import json
import threading
import time
from functools import partial
from itertools import count

from habitus.engine.simulator import Simulator
from habitus.memory.fleet.dependencies import DEPENDENCIES
from habitus.memory.fleet.lines import ALARMS
from habitus.memory.fleet.passage import OF_A_DEPENDENCY
from habitus.memory.kernel.tables import encode
from habitus.memory.rules.copies import changed_copies
from habitus.memory.rules.queries import RuleFilter, list_questions, list_rules
from habitus.memory.rules.records import TENANT as SHARED
from habitus.memory.rules.waiters import waiter_of_event
from habitus.memory.uows import UOWS
from habitus.schemas.copies import Wanted
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable
from habitus.schemas.outputs import DeadLetter, MemoryView, RuleCommand
from habitus.schemas.policy import Policy
from habitus.schemas.rules import ADMIN
from habitus.schemas.times import SECOND, format_time
from habitus.testing.clock import SkippingClock

TENANT = "default"
_PAUSING = ("dependency-paused", "dependency-resumed")


class SimulatedTransport:
    """`lock` guards all of it: the test's thread reads what the client's thread writes."""

    def __init__(self, policy: Policy | None, clock: SkippingClock | None = None) -> None:
        self.clock = clock or SkippingClock()
        self._resumptions: dict[str, float] = {}  # when, by plugin
        self._ticks, self._next_tick = count(), 0
        self.simulator, self.lock, self.away = Simulator(policy), threading.RLock(), False
        self.events: list[Json] = []
        self.outputs: list[Json] = []
        self._commands: dict[tuple[str, str], list[Json]] = {}

    def apply(self, raw: bytes) -> list[Json]:
        """Raises `Refusal` for an event that becomes a dead letter."""
        with self.lock:
            if self._resumptions:
                self._resume_those_due()
            self.events.append(event := json.loads(raw))
            if isinstance(event, dict) and event.get("type") in _PAUSING:
                self._resumptions.pop(str(event.get("plugin")), None)
            outputs = self.simulator.feed(raw, len(self.events))
            self.outputs += outputs
            for output in outputs:
                if output["type"] == DeadLetter.TYPE:
                    raise Refusal(output["reason"], output["detail"])
                if output["type"] == RuleCommand.TYPE:
                    key = output["user_id"], output["event_id"]
                    self._commands.setdefault(key, []).append(output)
            return outputs

    def resume_at(self, plugin: str, moment: float) -> None:
        with self.lock:
            self._resumptions[plugin] = moment

    async def decide(self, event: bytes, *, in_order: bool = False) -> Json:
        self._check()
        if json.loads(event).get("observed") is True:
            raise Refusal("invalid_event", "observed: such an event gets no command; publish it")
        self.apply(event)
        if not (commands := self._commands_for(json.loads(event))):
            raise Refusal("invalid_event", "type: only step events get a command")
        return commands[0]

    async def publish(self, events: list[bytes]) -> list[str]:
        self._check()
        faults = []
        for event in events:
            try:
                self.apply(event)
            except Refusal as refusal:
                faults.append(refusal.detail)
        return faults

    async def command(self, event: Json, number: int, wait: float) -> Json | None:
        until = time.monotonic() + wait
        while True:
            self._check()
            with self.lock:
                if len(commands := self._commands_for(event)) >= number:
                    return commands[number - 1]
                self._check_still_waits(event)
                if commands and commands[-1]["params"].get("held_by"):
                    self._move_the_gate(commands[-1]["params"].get("plugin"))
                    if len(commands) >= number:
                        return commands[number - 1]
            if time.monotonic() >= until:
                return None
            await asyncio.sleep(0.01)

    async def rules(self, user_id: str, step_name: str) -> list[Json]:
        self._check()
        with self.lock:
            wanted = RuleFilter(step=step_name)
            return self.simulator.read(TENANT, lambda reader: list_rules(reader, user_id, wanted))

    async def questions(self, user_id: str) -> list[Json]:
        self._check()
        with self.lock:
            return self.simulator.read(TENANT, lambda reader: list_questions(reader, user_id))

    async def check_out(self, event: Json) -> Json:
        self._check()
        return next(one for one in self.apply(encode(event)) if one["type"] == MemoryView.TYPE)

    async def copy(self, user: Json) -> bytes:
        self._check()
        return self.copies_now([user])

    def copies_now(self, users: list[Json]) -> bytes:
        wanted = [Wanted(**one) for one in users]
        with self.lock:
            return encode(self.simulator.read(TENANT, partial(changed_copies, wanted=wanted)))

    async def close(self) -> None:
        """What was learned stays."""

    def _move_the_gate(self, plugin: str | None) -> None:
        """Skips ahead where only time holds the plugin's starts, and ticks as a worker does."""
        view = self.simulator.read(TENANT, lambda reader: reader.view(SHARED))
        dependency = view.get(DEPENDENCIES, plugin) if plugin else None
        alarm_due = alarm.due if (alarm := view.get(ALARMS, f"{OF_A_DEPENDENCY}{plugin}")) else None
        if dependency is not None and dependency.is_paused:
            self.clock.skip_to(self._resumptions.get(dependency.plugin, 0))
        elif dependency is not None and not (dependency.outage and dependency.outage.probe):
            self.clock.skip_to((alarm_due or 0) / SECOND)
        now = round(self.clock.now() * SECOND)
        if now >= self._next_tick or (alarm_due and now >= alarm_due):
            self._next_tick = now + SECOND
            self._happen({"type": "tick"}, now)
        self._resume_those_due()

    def _resume_those_due(self) -> None:
        for plugin, moment in list(self._resumptions.items()):
            if moment <= self.clock.now():
                del self._resumptions[plugin]
                self._happen(
                    {"type": "dependency-resumed", "user_id": ADMIN, "plugin": plugin},
                    round(moment * SECOND),
                )

    def _happen(self, event: Json, now: int) -> None:
        self.apply(encode(event | {"id": f"local-{next(self._ticks)}", "time": format_time(now)}))

    def _commands_for(self, event: Json) -> list[Json]:
        return self._commands.get((str(event["user_id"]), str(event["id"])), [])

    def _check_still_waits(self, event: Json) -> None:
        view = self.simulator.read(TENANT, lambda reader: reader.view(str(event["user_id"])))
        uow = view.get(UOWS, str(event["uow_id"]))
        if uow and uow.status is not None and not waiter_of_event(view, uow, str(event["id"])):
            raise Refusal("not_found", "uow_id: it has ended")

    def _check(self) -> None:
        if self.away:
            raise Unavailable("the test has taken habitus away")
