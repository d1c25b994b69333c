"""Makes one dependency's calls again, under a rule that the real core applies.

The core says what is retried, held or given up, and when. The log says what each call then meets.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

import msgspec

from habitus.engine.simulator import Simulator
from habitus.memory.fleet.lines import ALARMS
from habitus.memory.rules.types import ProtectDependency
from habitus.schemas.dependencies import DependencyChanged
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.outputs import DeadLetter, RuleCommand
from habitus.schemas.policy import Policy
from habitus.schemas.rules import ADMIN
from habitus.schemas.times import SECOND, format_time
from habitus.service.importers.sparing.calls import Attempt, Call
from habitus.service.importers.sparing.evidence import FULL_FOR, Evidence

_TENANT, _PLUGIN = "default", "dependency"
_REMEMBERED = 60 * SECOND  # the breaker forgets a success after this long


@dataclass(eq=False, slots=True)
class Fate:
    """What became of a call. One that `is_open` outlasted what the log tells, and is as logged."""

    call: Call
    attempts: list[Attempt] = field(default_factory=list)
    waited: int = 0  # at the rule's word
    idled: int = 0  # between attempts of the engine's own
    was_held: bool = False
    is_idle: bool = False
    is_open: bool = True
    number: int = 0  # of the logged attempt that it has come to
    asked_at: int = 0

    @property
    def has_failed(self) -> bool:
        if self.is_open:
            return self.call.error is not None
        return not self.attempts or self.attempts[-1].error is not None


def replay(calls: list[Call], evidence: Evidence, rule: Json, policy: Policy) -> list[Fate]:
    """The fates of the calls that the rule could have touched. `calls` are in order."""
    return _Replay(evidence, rule, policy).play(calls)


class _Replay:
    """A log's names may be too long for an event, so the core is given numbers."""

    def __init__(self, evidence: Evidence, rule: Json, policy: Policy) -> None:
        trigger = rule["trigger_condition"] | {"step_pattern": "*"}
        self._rule = rule | {"id": "tried", "trigger_condition": trigger}
        self._evidence, self._policy = evidence, policy
        self._agenda: list[tuple[int, int, Callable[[int], None], int]] = []
        self._order, self._ids = count(), count()
        self._fates: list[Fate] = []
        self._held: set[Fate] = set()
        self._users: dict[str, int] = {}
        self._served: list[int] = []  # when the calls that succeeded began
        self._has_all_calls = rule["rule_type"] == ProtectDependency.NAME
        self._core: Simulator | None = None
        self._is_healthy, self._now, self._ticked_at = True, 0, 0

    def play(self, calls: list[Call]) -> list[Fate]:
        for call in calls:
            self._run_until(call.start)
            self._now = call.start
            is_near = self._evidence.has_trouble_between(call.start, call.end + _REMEMBERED)
            is_shared = self._has_all_calls and (is_near or not self._is_healthy or self._agenda)
            if is_shared or call.met_trouble:
                self._fates.append(Fate(call))
                self._start(len(self._fates) - 1)
        self._run_until(None)
        return self._fates

    def _run_until(self, end: int | None) -> None:
        while True:
            alarm = self._next_alarm()
            times = [alarm, self._agenda[0][0] if self._agenda else None]
            due = min((time for time in times if time is not None), default=None)
            if due is None or (end is not None and due > end):
                return
            if self._evidence.is_silent(max(self._now, due)):
                self._give_up()
                continue
            self._now = max(self._now, due)
            if due == alarm:
                self._ticked_at = self._now
                self._send("tick")
            else:
                _, _, action, place = heapq.heappop(self._agenda)
                action(place)

    def _give_up(self) -> None:
        """The calls that are open stay as logged, but for the waiting that they have done."""
        for time, _, action, place in self._agenda:
            if action in (self._start, self._make) and not self._fates[place].is_idle:
                self._fates[place].waited -= time - self._now
        for fate in self._held:
            fate.waited += self._now - fate.asked_at
        self._core, self._agenda, self._held, self._is_healthy = None, [], set(), True

    def _next_alarm(self) -> int | None:
        """A worker rings the gate's alarms on time. Here a tick does."""
        if self._is_healthy or self._core is None:
            return None
        alarms = self._core.read(_TENANT, lambda reader: list(reader.view("").scan(ALARMS)))
        due = min((alarm.due for alarm in alarms if alarm.due is not None), default=None)
        return None if due is None else max(due, self._ticked_at + 1)

    def _later(self, time: int, action: Callable[[int], None], place: int) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), action, place))

    def _start(self, place: int) -> None:
        fate = self._fates[place]
        fate.asked_at, fate.is_idle = self._now, False
        self._report("step-started", place, len(fate.attempts) + 1)

    def _make(self, place: int) -> None:
        fate = self._fates[place]
        served = len(self._served) - bisect_left(self._served, self._now - FULL_FOR)
        # Under retries alone, the calls that succeeded have taken all the room that there was.
        like = self._evidence.answer(
            fate.call, fate.number, self._now, served if self._has_all_calls else math.inf
        )
        if like.error is None:
            self._served.append(self._now)
        fate.attempts.append(like._replace(start=self._now, end=self._now + like.end - like.start))
        self._later(fate.attempts[-1].end, self._hear, place)

    def _hear(self, place: int) -> None:
        fate = self._fates[place]
        if error := fate.attempts[-1].error:
            fate.asked_at = self._now
            self._report("step-failed", place, len(fate.attempts), error=msgspec.to_builtins(error))
        else:
            fate.is_open = False
            self._report("step-completed", place, len(fate.attempts))

    def _obey(self, place: int, verdict: str, delay: int) -> None:
        fate = self._fates[place]
        if not fate.is_open:
            return
        fate.waited += self._now - fate.asked_at + delay
        fate.asked_at = self._now
        self._held.discard(fate)
        if verdict == "wait":
            fate.was_held = True
            self._held.add(fate)
        elif verdict in ("proceed", "retry"):
            fate.was_held |= verdict == "proceed" and delay > 0
            self._later(self._now + delay, self._start if verdict == "retry" else self._make, place)
        elif verdict == "fail" and fate.number + 1 < len(fate.call.attempts):
            fate.number += 1  # an engine's own retries are left as they are
            failed, again = fate.call.attempts[fate.number - 1 : fate.number + 1]
            # It waits as long as it did, however long the rule has tried: that spares no time.
            fate.idled, fate.is_idle = fate.idled + again.start - failed.end, True
            self._later(max(self._now, again.start), self._start, place)
        else:
            fate.is_open = False

    def _report(self, kind: str, place: int, attempt: int, **fields: object) -> None:
        call = self._fates[place].call
        user = self._users.setdefault(call.case.user, len(self._users))
        step = {"id": "call", "plugin": _PLUGIN, "action": "call", "effect": call.step.effect}
        self._send(
            kind, user_id=f"user-{user}", uow_id=str(place), step=step, attempt=attempt, **fields
        )

    def _send(self, kind: str, **fields: object) -> None:
        if (core := self._core) is None:
            core = self._core = Simulator(self._policy)
            self._send("rule-saved", user_id=ADMIN, rule=self._rule)
        event = {"id": f"e{next(self._ids)}", "type": kind, "time": format_time(self._now)}
        for output in core.send(event | fields):
            if output["type"] == RuleCommand.TYPE:
                self._obey(int(output["uow_id"]), output["verdict"], output["delay_ms"])
            elif output["type"] == DependencyChanged.TYPE:
                self._is_healthy = output["state"] == "healthy"
            elif output["type"] == DeadLetter.TYPE:
                raise HabitusError(f"a call of the log cannot be made again: {output['detail']}")
