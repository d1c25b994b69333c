"""Compares what `habitus learn` says that rules would spare with what they then do spare.

A seeded fleet runs without rules, in simulated time. Its log is given to the estimate. The same
fleet then runs under the rules of each kind that were proposed, which the real core applies.

Usage: .venv/bin/python -m benchmarks.spared [--seeds 3]
"""

import argparse
import heapq
import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from habitus.cli.memory_text import show, table
from habitus.engine.simulator import Simulator
from habitus.schemas.policy import Policy
from habitus.schemas.times import SECOND, format_time
from habitus.service.importers.learning.timeline import Timeline
from habitus.service.importers.logs.model import Ending, Log, Step, StepEvent
from habitus.service.importers.sparing.spared import estimate

ORIGIN = 1_767_225_600_000
STEPS = (("llm", "ask", "read"), ("crm", "get", "read"), ("bank", "pay", "write"))
FIGURES = ("runs", "calls", "seconds", "tokens", "waiting_seconds")


@dataclass(frozen=True)
class World:
    """Each run asks a model, reads a record and pays. Times are in seconds."""

    seconds: int = 1800
    rate: float = 0.5  # runs begun a second
    users: int = 12
    outages: tuple = (("crm", 200, 230), ("crm", 500, 1100), ("bank", 1400, 1600))
    flaky: float = 0  # the share of all calls that get a 502
    poisoned: float = 0  # the share of runs whose own record always fails
    poison: str = "500"
    limit: float = 0  # calls a second above which crm answers 429
    own_retries: int = 0  # of a read, by the engine, 20 s apart


WORLDS = {
    "outages": World(),
    "outages, few calls": World(rate=0.05),
    "outages, own retries": World(own_retries=2),
    "5% of calls fail": World(outages=(), flaky=0.05),
    "a rate limit": World(outages=(), seconds=600, rate=2, limit=2),
    "bad records, 500": World(outages=(), poisoned=0.03),
    "bad records, 504": World(outages=(), poisoned=0.03, poison="504"),
}


@dataclass
class Fleet:
    """Engines that do as they are told. With no `rules`, there is no habitus."""

    world: World
    seed: int
    rules: list | None = None
    log: Log = field(default_factory=Log)
    costs: Counter = field(default_factory=Counter)

    def play(self):
        self.now, self.agenda, self.order, self.waiting = 0, [], count(), {}
        self.room, self.filled_at = self.world.limit, 0
        self.core = Simulator()
        for rule in self.rules or ():
            self.send("rule-saved", user_id="admin", rule=rule)
        chance, begins = random.Random(self.seed), 0
        while (begins := begins + chance.expovariate(self.world.rate)) < self.world.seconds:
            user, question = chance.randrange(self.world.users), chance.randrange(20)
            is_poisoned = chance.random() < self.world.poisoned
            run = self.run(f"r{next(self.order)}", f"u{user}", question, is_poisoned)
            self.later(round(begins * SECOND), run)
        while self.agenda or self.waiting:
            if self.waiting and (not self.agenda or self.agenda[0][0] > self.now + SECOND):
                self.now += SECOND
                self.send("tick")
                continue
            self.now, _, run, told = heapq.heappop(self.agenda)
            if (pause := next(run, None) if told is None else run.send(told)) is not None:
                self.pause(run, pause)
        return self

    def pause(self, run, pause):
        """A run yields the milliseconds to sleep for, or an event to be answered."""
        if isinstance(pause, int):
            self.later(pause, run)
        else:
            self.waiting[pause["uow_id"]] = run
            self.send(pause.pop("type"), **pause)

    def later(self, delay, run, told=None):
        heapq.heappush(self.agenda, (self.now + delay, next(self.order), run, told))

    def send(self, kind, **fields):
        event = {"id": f"e{next(self.order)}", "type": kind, "time": format_time(ORIGIN + self.now)}
        for output in self.core.send(event | fields):
            assert output["type"] != "dead-letter", output
            if output["type"] == "rule-command" and output["verdict"] != "wait":
                self.later(output["delay_ms"], self.waiting.pop(output["uow_id"]), output)

    def ask(self, kind, event, otherwise):
        if self.rules is None:
            return otherwise
        asked_at = self.now
        command = yield {"type": kind, **event}
        self.costs["waiting_seconds"] += (self.now - asked_at) / SECOND
        yield 0
        return command["verdict"]

    def run(self, name, user, question, is_poisoned):
        status = "COMPLETED"
        for plugin, action, effect in STEPS:
            digest = str(question) if plugin == "llm" else name
            step = Step(name, f"{plugin}_{action}", user, "clerk", self.now * 1000)
            step.plugin, step.effect, step.digest = plugin, effect, digest
            self.log.steps.append(step)
            if not (yield from self.step(step, is_poisoned and plugin == "crm")):
                status = "FAILED"
                break
        self.costs["runs"] += status == "FAILED"
        self.log.endings[name] = Ending(status, self.now * 1000, user)

    def step(self, step, is_poisoned):
        names = {"id": step.name, "plugin": step.plugin, "action": step.name.partition("_")[2]}
        own_retries = self.world.own_retries * (step.effect == "read")
        for attempt in count(1):
            event = {"user_id": step.actor, "uow_id": step.case, "attempt": attempt}
            event |= {"step": names | {"effect": step.effect}, "data": step.digest}
            if (verdict := (yield from self.ask("step-started", event, "proceed"))) != "proceed":
                return verdict == "use_cached"
            if attempt > 1:
                step.later_events += (StepEvent("step-started", self.now * 1000, attempt),)
            code = self.world.poison if is_poisoned else self.answer(step, attempt)
            takes = 2000 if code == "503" else 1500 if step.plugin == "llm" else 200
            yield takes
            tokens = 900 if step.plugin == "llm" and not code else None
            kind, error = ("step-failed", {"code": code}) if code else ("step-completed", None)
            step.later_events += (StepEvent(kind, self.now * 1000, attempt, error, tokens),)
            for whose in (step.plugin, "failing" if code else "sound"):
                self.costs.update({f"{whose} calls": 1, f"{whose} seconds": takes / SECOND})
            self.costs["tokens"] += tokens or 0
            verdict = yield from self.ask(kind, event | {"error": error}, "fail")
            if not code or not (verdict == "retry" or own_retries):
                return not code
            if verdict != "retry":
                own_retries -= 1
                self.costs["failing seconds"] += 20
                yield 20 * SECOND
        return False

    def answer(self, step, attempt):
        world, seconds = self.world, self.now / SECOND
        if any(name == step.plugin and down <= seconds < up for name, down, up in world.outages):
            return "503"
        if world.limit and step.plugin == "crm":
            gained, self.filled_at = (seconds - self.filled_at) * world.limit, seconds
            self.room = min(self.room + gained, world.limit)
            if self.room < 1:
                return "429"
            self.room -= 1
        luck = random.Random(f"{self.seed} {step.case} {step.name} {attempt}").random()
        return "502" if luck < world.flaky else None


def compare(world, seed):
    """For each kind of rule, the figures that were promised and those that came true."""
    bare = Fleet(world, seed).play()
    compared = {}
    for kind, promised in estimate(bare.log, Timeline(bare.log), Policy())._asdict().items():
        ruled = Fleet(world, seed, [saving.rule for saving in promised.savings])
        true = Counter(bare.costs)
        true.subtract(ruled.play().costs if ruled.rules else bare.costs)
        prefix = "llm " if kind == "caching" else "failing "
        true["calls"], true["seconds"] = true[f"{prefix}calls"], true[f"{prefix}seconds"]
        true["waiting_seconds"] *= -1
        compared[kind] = promised.total, true
    return compared


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.spared", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="whose figures are added up (3)")
    seeds, rows = range(parser.parse_args(arguments).seeds), []
    for name, world in WORLDS.items():
        results = [compare(world, seed) for seed in seeds]
        for kind in ("protection", "retries", "caching"):
            pairs = [result[kind] for result in results]
            cells = [
                " / ".join(f"{sum(p[side].get(key, 0) for p in pairs):,.0f}" for side in (0, 1))
                if any(key in promised for promised, _ in pairs)
                else "-"
                for key in FIGURES
            ]
            rows.append((name, kind, *cells))
    print("Promised / true. A negative number of calls or seconds is a cost.")
    show(table(("fleet", "rule", *FIGURES), rows))


if __name__ == "__main__":
    main()
