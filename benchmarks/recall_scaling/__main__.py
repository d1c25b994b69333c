"""python -m benchmarks.recall_scaling [--only simulator sqlite postgres neighbours] [--vectors]

Two histories, one ten times the other, take turns. Each answer is held against a search of every
turn, and against the other stores'. It exits 1 if one is wrong or a ratio is over its limit.
"""

import argparse
import asyncio
import gc
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import mean, median

from benchmarks.recall_scaling import histories, neighbours, stores
from benchmarks.recall_scaling.histories import MORE_TURNS, NOW, PLAYBOOKS, History
from benchmarks.recall_scaling.stores import Simulated, Stored, Timed
from benchmarks.speed.check import BenchmarkError
from habitus.cli.collector import tune_gc
from habitus.memory.recall.queries import profile_of
from habitus.service.nightly.users import User
from tests.support.services import running_services

STORES = ("simulator", "sqlite", "postgres")
_MOST_FOR_RECALL, _MOST_FOR_REMEMBERING, _LEAST_AGREEMENT = 3, 1.5, 0.8
_AT_ONCE = 50  # turns
Pair = list[Simulated | Stored]


class Table:
    def __init__(self) -> None:
        self.missed: list[str] = []
        self._answers: dict[tuple, list] = {}

    async def recalls(self, name: str, pair: Pair, playbook: str, kind: str | None) -> None:
        """With no `kind`, each is the first of a new process, and there is one of each kind."""
        asked = [one.history.queries for one in pair]
        queries = [by[kind] if kind else [some[0] for some in by.values()] for by in asked]
        timed: list[list[Timed]] = [[], []]
        shares: list[list[float]] = [[], []]
        for both in zip(*queries, strict=True):
            for at, (one, query) in enumerate(zip(pair, both, strict=True)):
                found = await (one.asker.ask if kind else one.ask_after_restart)(query)
                first = self._answers.setdefault((at, playbook, query), found.reply.memories)
                if first != found.reply.memories:
                    raise BenchmarkError(f"{name}: {query!r} had another answer before")
                timed[at].append(found)
                shares[at].append(one.history.agreement(playbook, query, found.reply))
        name = f"{name}, {playbook} playbook, {kind or 'after a restart'}"
        small, large = (median(one.seconds for one in some) for some in timed)
        logging = median(one.logging for one in timed[1])
        more = f"{1000 * logging:9.1f}{mean(shares[0]):8.2f}{mean(shares[1]):6.2f}"
        self._show(name, small, large, _MOST_FOR_RECALL, more)
        if kind and min(map(mean, shares)) < _LEAST_AGREEMENT:
            self.missed.append(f"{name}: agreement")

    async def remembering(self, name: str, pair: Pair) -> None:
        times = defaultdict(list)
        for first in range(0, MORE_TURNS, _AT_ONCE):
            for one in pair:
                began = time.perf_counter()
                await one.remember(one.history.more[first : first + _AT_ONCE])
                times[one].append((time.perf_counter() - began) / _AT_ONCE)
        for one in pair:
            profile = await User(one.asker, "ada").read(profile_of)
            if profile.indexed != one.history.turns + MORE_TURNS:
                raise BenchmarkError(f"{name}: only {profile.indexed} turns are indexed")
        small, large = map(median, times.values())
        self._show(f"{name}, remembering a turn", small, large, _MOST_FOR_REMEMBERING)

    def _show(self, name: str, small: float, large: float, most: float, more: str = "") -> None:
        ratio = large / small
        print(f"{name:53}{1000 * small:9.2f}{1000 * large:9.2f}{ratio:7.2f}{more}", flush=True)
        if ratio > most:
            self.missed.append(f"{name}: over {most}")


async def measure(table: Table, name: str, pair: Pair) -> None:
    gc.collect()
    gc.freeze()  # or the collector's walks over the histories would be timed
    for playbook, bullets in PLAYBOOKS.items():
        added = [{"op": "ADD", "bullet": bullet.model_dump(mode="json")} for bullet in bullets]
        for one in pair:
            user = User(one.asker, "ada")
            await user.write("playbook-evolved", NOW, base_version=0, operations=added)
        for kind in (None, *pair[0].history.queries):
            await table.recalls(name, pair, playbook, kind)
    await table.remembering(name, pair)


async def run(table: Table, names: list[str], both: list[History], model: str | None) -> None:
    sizes = "".join(f"{one.turns:9,}" for one in both)
    print(f"{'ms':53}{sizes}{'ratio':>7}{'logging':>9}{'agreement':>14}")
    for name in names:
        async with AsyncExitStack() as ending:
            if name == "simulator":
                await measure(table, name, [Simulated(one, model) for one in both])
            elif name == "sqlite":
                await measure(table, name, [await stores.on_sqlite(ending, h, model) for h in both])
            elif name == "postgres":
                services = ending.enter_context(running_services())
                pair = [await stores.on_postgres(ending, one, model, services) for one in both]
                await measure(table, name, pair)
            else:
                await neighbours.measure(both[0], ending.enter_context(running_services()))


def main(arguments: list[str] | None = None) -> int:
    parts = [*STORES, "neighbours"]
    parser = argparse.ArgumentParser(description="How the cost of recall grows with the history.")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--turns", type=int, default=20_000, help="of the shorter history")
    parser.add_argument("--vectors", action="store_true", help="also search by meaning")
    parser.add_argument("--folder", type=Path, default=Path("build/recall-scaling"))
    options = parser.parse_args(arguments)
    tune_gc()
    options.folder.mkdir(parents=True, exist_ok=True)
    histories.use_model(model := "words" if options.vectors else None)
    table = Table()
    try:
        both = [histories.load(n * options.turns, model, options.folder) for n in (1, 10)]
        asyncio.run(run(table, options.only, both, model))
    except BenchmarkError as error:
        table.missed.append(str(error))
    for line in table.missed:
        print(f"missed: {line}", file=sys.stderr)
    return int(bool(table.missed))


if __name__ == "__main__":
    sys.exit(main())
