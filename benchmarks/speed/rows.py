"""The measurements. Each repeat gives every contestant a turn, so that drift hits all alike."""

import statistics
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial

from benchmarks.speed import calls, deciders, gate, steps
from benchmarks.speed.arena import HEALTHY, Arena, say
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.drain import Figures
from benchmarks.speed.latency import stream_latency
from benchmarks.speed.load import Load
from benchmarks.speed.population import bytes_at_rest
from habitus.schemas.envelope import Json
from tests.support.deployment import run

PEERS = ("faust", "aiokafka", "quix")
_DECISIONS = 10_000
_CALLS_HEARD = "SELECT sum((body ->> 'calls')::int) FROM state WHERE kind = 'dependency_minute'"


class Run:
    """`samples` has, for each measurement and contestant, the figures of every repeat."""

    def __init__(self, arena: Arena) -> None:
        self.arena, self.options = arena, arena.options
        self.samples: dict[str, dict[str, list[Figures]]] = {}
        self.facts: Json = {}
        self.failures: dict[str, str] = {}

    def measure(self, wanted: Collection[str]) -> None:
        if {"zen", "rules_5000"} & {*wanted}:
            with self._surviving("decision"):
                self._decisions(wanted)
        if {"habitus", *PEERS, "stream_p99", "scale_10x"} & {*wanted}:
            with self._surviving("drain"):
                self._drains([peer for peer in PEERS if peer in wanted])
        self.arena.dismiss("faust", "quix")
        rows = {
            "stream_p99": self._stream,
            "scale_10x": self._scale,
            "protected": self._protection,
            "gate": self._gate,
            "client_step": self._steps,
            "decide_p99": self._calls,
        }
        for name, row in rows.items():  # the last stops our worker
            if name in wanted:
                with self._surviving(name):
                    row()
            self.arena.dismiss("aiokafka")

    def _decisions(self, wanted: Collection[str]) -> None:
        traffic = Load(users=1).traffic(_DECISIONS)
        makers = {"habitus": partial(deciders.ours, 50)}
        if "zen" in wanted:
            makers["zen"] = partial(deciders.zen, 50)
        if "rules_5000" in wanted:
            makers["rules_5000"] = partial(deciders.ours, 5000)
        made = cache(lambda name: makers[name]())
        self._in_turns("decision", makers, lambda n, _: deciders.decision_cost(made(n), traffic))

    def _drains(self, peers: list[str]) -> None:
        arena, names = self.arena, ["habitus", *peers]
        traffic = cache(lambda repeat: arena.traffic(self.options.events))
        for name in names:  # none may be starting while another is timed
            with self._surviving(f"drain/{name}"):
                arena.contestant(name)
        self._in_turns("drain", names, lambda n, r: arena.drain(arena.contestant(n), traffic(r)))
        events, answered = traffic(0).events, len(traffic(0).expected)
        mix = {kind: n / len(events) for kind, n in Counter(e["type"] for e in events).items()}
        self.facts["mix"] = mix | {"step events matched": traffic(0).matched / answered}
        self.facts["bytes_at_rest"] = run(bytes_at_rest(arena.deployment.settings.postgres_url))

    def _stream(self) -> None:
        if "habitus" not in self.samples.get("drain", {}):
            raise BenchmarkError("the full load is unknown, since the drain failed")
        drains = self.samples["drain"]["habitus"]
        rate = statistics.median(figures["events_per_second"] for figures in drains) / 10
        self.facts["stream_events_per_second"] = rate
        both = {name: self.arena.contestant(name) for name in ("habitus", "aiokafka")}
        traffic = cache(lambda repeat: self.arena.traffic(round(rate * self.options.seconds)))
        self._in_turns("stream", both, lambda n, r: stream_latency(both[n], traffic(r), rate))

    def _protection(self) -> None:
        arena = self.arena
        traffic = cache(lambda repeat: arena.traffic(self.options.events, healthy=True))
        workers = {name: arena.contestant(name) for name in HEALTHY}
        self._in_turns("healthy", workers, lambda n, r: arena.drain(workers[n], traffic(r)))
        heard = workers["protected"].deployment.sql(_CALLS_HEARD)
        arena.dismiss(*HEALTHY)
        if not heard[0][0]:
            del self.samples["healthy"]
            raise BenchmarkError("the gate has heard of no call, so none was protected")

    def _gate(self) -> None:
        """It has a worker of its own, so that later rows find our state as it was."""
        worker = self.arena.contestant("gate")
        worker.apply(gate.limits())
        traffic, phases = (
            cache(lambda _: gate.traffic(self.options.events // 6)),
            ["starts", "ends"],
        )
        self._in_turns(
            "gate", phases, lambda n, r: self.arena.drain(worker, traffic(r)[phases.index(n)])
        )
        server = calls.start_ours(worker.deployment)
        self._in_turns("start", gate.ANSWERS, lambda name, _: gate.start_latency(server, name))
        server.process.kill()
        self.arena.dismiss("gate")

    def _steps(self) -> None:
        deployment = self.arena.contestant("habitus").deployment
        server = calls.start_ours(deployment)

        def cost(name: str, repeat: int) -> Figures:
            if name == "tenacity":
                return steps.tenacity_cost(steps.STEPS[name])
            return steps.step_cost(deployment, server, name)

        self._in_turns("step", steps.STEPS, cost)
        server.process.kill()

    def _calls(self) -> None:
        worker = self.arena.contestant("habitus")
        ours, bare = calls.start_ours(worker.deployment), calls.start_bare(worker.deployment)
        servers = {"habitus": ours, "bare": bare, "every_step": ours}
        count = round(calls.RATE * self.options.seconds)

        def call(name: str, repeat: int) -> Figures:
            traffic = self.arena.traffic(2 * count, open_uows=count // 40 + 1)
            of_steps = (event for event in traffic.events if "step" in event)
            events = [event for event in of_steps if name == "every_step" or calls.is_quick(event)]
            return calls.call_latency(servers[name], events[:count], traffic)

        self.facts["decide_first_calls"] = calls.warm_up(ours, self.arena.history())
        calls.warm_up(bare, self.arena.history(users=200))
        worker.settle()
        self._in_turns("decide", servers, call)
        self.arena.dismiss("habitus")  # as if it had a machine of its own: neither waits for it
        self._in_turns("decide alone", ["habitus", "bare"], call)

    def _scale(self) -> None:
        arena, events = self.arena, self.options.events // 2
        ours = arena.contestant("habitus")
        tenfold, self.facts["sizes"] = arena.tenfold()
        # The tenfold state has its turns first, before ours has grown much.
        workers = {"base": (ours, {}), "tenfold": (tenfold, {"users": 10 * arena.load.users})}
        skews = {"base": (ours, {})} | {f"hot_{x}": (ours, {"hot": x}) for x in ("user", "role")}
        for measurement, cases in (("scale", workers), ("skew", skews)):

            def play(name: str, repeat: int, cases: Json = cases) -> Figures:
                worker, changes = cases[name]
                return arena.drain(worker, arena.traffic(events, **changes))

            self._in_turns(measurement, cases, play)
            tenfold.stop()

    def _in_turns(
        self, measurement: str, names: Collection[str], measure: Callable[[str, int], Figures]
    ) -> None:
        """A contestant that fails once is out, with all its figures."""
        taken: dict[str, list[Figures]] = {name: [] for name in names}
        for repeat in range(self.options.repeats):
            for name in names:
                if (label := f"{measurement}/{name}") not in self.failures:
                    with self._surviving(label):
                        taken[name].append(figures := measure(name, repeat))
                        say(f"{label}: " + ", ".join(f"{k} {v:.1f}" for k, v in figures.items()))
        complete = (item for item in taken.items() if len(item[1]) == self.options.repeats)
        self.samples[measurement] = dict(complete)

    @contextmanager
    def _surviving(self, label: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures[label] = str(error) or type(error).__name__
            known = isinstance(error, BenchmarkError)
            say(f"{label} failed: {error if known else traceback.format_exc()}")
