"""A fleet calls one vendor through an outage, in simulated time, under habitus or under a peer."""

import math
import random
import sched
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from habitus.engine.simulator import Simulator
from habitus.schemas.dependencies import DependencyChanged
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.times import SECOND, format_time

PLUGIN = "vendor"
RULE = {
    "id": "protect-vendor",
    "scope": "tenant",
    "rule_type": "protect_dependency",
    "trigger_condition": {"step_pattern": f"{PLUGIN}_*"},
    "action": {"type": "protect"},
}
_STEP = {"id": "fetch", "plugin": PLUGIN, "action": "fetch", "effect": "read"}
_BEFORE, _AFTER = 300, 600  # the seconds for which runs begin, around the outage
_CALL_SECONDS, _TICK_SECONDS = 0.5, 5
_PATIENCE = 24 * 3600  # a run that is still open this long after the last one began is lost
_NEW_YEAR = 1_767_225_600_000

Status = Literal[200, 429, 503]


@dataclass(frozen=True, slots=True)
class World:
    """Each run makes one call. Times are in seconds from the beginning."""

    minutes: float = 59  # for which the vendor answers 503
    rate: float = 0.5  # runs begun a second, at random moments
    limit: float = 10  # calls a second, above which the vendor answers 429
    users: int = 200
    seed: int = 1

    @property
    def down_at(self) -> float:
        return _BEFORE

    @property
    def up_at(self) -> float:
        return _BEFORE + 60 * self.minutes

    @property
    def ends_at(self) -> float:
        return self.up_at + _AFTER

    def beginnings(self) -> Iterator[float]:
        chance, time = random.Random(self.seed), 0.0
        while (time := time + chance.expovariate(self.rate)) < self.ends_at:
            yield time


@dataclass(slots=True)
class Run:
    number: int
    began_at: float
    attempt: int = 1
    done_at: float | None = None


class Order(NamedTuple):
    run: int
    verdict: str
    delay: float = 0


class Decider(Protocol):
    """It hears what happens, and may answer with orders for any runs."""

    def started(self, run: Run, now: float) -> list[Order]: ...

    def failed(self, run: Run, status: Status, now: float) -> list[Order]: ...

    def ended(self, run: Run, now: float) -> list[Order]: ...

    def tick(self, now: float) -> list[Order]: ...


class Backoff(NamedTuple):
    """Each run retries by itself, and doubles its delay each time."""

    first: float
    longest: float
    retries: float = math.inf

    def started(self, run: Run, now: float) -> list[Order]:
        return [Order(run.number, "proceed")]

    def failed(self, run: Run, status: Status, now: float) -> list[Order]:
        delay = min(self.first * 2 ** min(run.attempt - 1, 32), self.longest)
        return [Order(run.number, "retry" if run.attempt <= self.retries else "fail", delay)]

    def ended(self, run: Run, now: float) -> list[Order]:
        return []

    def tick(self, now: float) -> list[Order]:
        return []


PEERS = {"Five retries": Backoff(2, 30, 5), "Temporal's default": Backoff(1, 100)}


class Protected:
    """The real core with `RULE`, told of every step. `origin` is the time of the beginning."""

    def __init__(self, world: World, origin: int = _NEW_YEAR) -> None:
        self.simulator, self._users, self._origin = Simulator(), world.users, origin
        self.events: list[Json] = []
        self.states: list[tuple[float, str]] = []  # each that was published, and when
        self._send(0, "rule-saved", user_id="admin", rule=RULE)

    def started(self, run: Run, now: float) -> list[Order]:
        return self._report(now, "step-started", run)

    def failed(self, run: Run, status: Status, now: float) -> list[Order]:
        return self._report(now, "step-failed", run, error={"code": str(status)})

    def ended(self, run: Run, now: float) -> list[Order]:
        orders, status = [], "FAILED"
        if run.done_at is not None:
            orders, status = self._report(now, "step-completed", run), "COMPLETED"
        orders += self._send(now, "uow-completed", **self._uow(run), status=status)
        return [order for order in orders if order.run != run.number]

    def tick(self, now: float) -> list[Order]:
        return self._send(now, "tick")

    def _uow(self, run: Run) -> Json:
        return {"user_id": f"user-{run.number % self._users}", "uow_id": str(run.number)}

    def _report(self, now: float, kind: str, run: Run, **fields: object) -> list[Order]:
        return self._send(now, kind, **self._uow(run), step=_STEP, attempt=run.attempt, **fields)

    def _send(self, now: float, kind: str, **fields: object) -> list[Order]:
        time = format_time(self._origin + round(now * SECOND))
        self.events.append({"id": f"e{len(self.events)}", "type": kind, "time": time, **fields})
        orders = []
        for output in self.simulator.send(self.events[-1]):
            if output["type"] == RuleCommand.TYPE:
                delay = output["delay_ms"] / SECOND
                orders.append(Order(int(output["uow_id"]), output["verdict"], delay))
            elif output["type"] == DependencyChanged.TYPE:
                self.states.append((now, output["state"]))
        return orders


@dataclass(slots=True)
class Outcome:
    world: World
    runs: list[Run]
    calls: list[tuple[float, Status]] = field(default_factory=list)

    @property
    def lost(self) -> int:
        return sum(run.done_at is None for run in self.runs)

    @property
    def refused(self) -> int:
        return sum(status != 200 for _, status in self.calls)

    @property
    def late(self) -> float | None:
        """The seconds by which the last of the runs that began in the outage was done later than
        the vendor's limit forced it to be. None if any was lost, or there were none."""
        world = self.world
        ends = [run.done_at for run in self.runs if world.down_at <= run.began_at < world.up_at]
        if not ends or None in ends:
            return None
        return max(filter(None, ends)) - world.up_at - len(ends) / world.limit


def play(world: World, decider: Decider) -> Outcome:
    return _Fleet(world, decider).play()


class _Vendor:
    """Its limit is a token bucket that holds a second's calls."""

    def __init__(self, world: World) -> None:
        self._world, self._size = world, max(world.limit, 1)
        self._tokens, self._counted_at = self._size, 0.0

    def answer(self, now: float) -> Status:
        if self._world.down_at <= now < self._world.up_at:
            return 503
        gained, self._counted_at = (now - self._counted_at) * self._world.limit, now
        self._tokens = min(self._tokens + gained, self._size)
        if self._tokens < 1:
            return 429
        self._tokens -= 1
        return 200


class _Fleet:
    """Engines that do as they are told."""

    def __init__(self, world: World, decider: Decider) -> None:
        self._decider, self._vendor = decider, _Vendor(world)
        self._outcome = Outcome(world, [Run(*one) for one in enumerate(world.beginnings())])
        self._now, self._open = 0.0, len(self._outcome.runs)
        self._agenda = sched.scheduler(lambda: self._now, self._skip)

    def play(self) -> Outcome:
        for run in self._outcome.runs:
            self._agenda.enterabs(run.began_at, 0, self._start, (run,))
        self._tick()
        self._agenda.run()
        return self._outcome

    def _skip(self, seconds: float) -> None:
        self._now += seconds

    def _tick(self) -> None:
        self._obey(self._decider.tick(self._now))
        if self._open and self._now < self._outcome.world.ends_at + _PATIENCE:
            self._agenda.enter(_TICK_SECONDS, 0, self._tick)

    def _obey(self, orders: list[Order]) -> None:
        for number, verdict, delay in orders:
            if verdict != "wait":
                action = {"proceed": self._call, "retry": self._retry}.get(verdict, self._end)
                self._agenda.enter(delay, 0, action, (self._outcome.runs[number],))

    def _start(self, run: Run) -> None:
        self._obey(self._decider.started(run, self._now))

    def _retry(self, run: Run) -> None:
        run.attempt += 1
        self._start(run)

    def _call(self, run: Run) -> None:
        status = self._vendor.answer(self._now)
        self._outcome.calls.append((self._now, status))
        self._agenda.enter(_CALL_SECONDS, 0, self._hear, (run, status))

    def _hear(self, run: Run, status: Status) -> None:
        if status == 200:
            run.done_at = self._now
            self._end(run)
        else:
            self._obey(self._decider.failed(run, status, self._now))

    def _end(self, run: Run) -> None:
        self._open -= 1
        self._obey(self._decider.ended(run, self._now))
