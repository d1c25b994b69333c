"""What guidance costs as a workflow grows.

    python -m benchmarks.guidance [--uows 1000] [--turns 11]

The load is synthetic and seeded, and runs in this process. Each UOW has attributes, an approval
and two checkouts, and a tick follows every hundredth.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import count

import orjson

from habitus.cli.collector import tune_gc
from habitus.engine.simulator import Simulator
from habitus.memory.guidance.records import EXAMPLE_PAGES, FINDINGS, WORKFLOWS
from habitus.schemas.envelope import Json

Draw = Callable[[random.Random], Json]
TURN = 100  # UOWs
KINDS = {table.kind for table in (EXAMPLE_PAGES, FINDINGS, WORKFLOWS)}


def repeating(dice: random.Random) -> Json:
    amount = dice.choice([200, 900, 4000, 12_000, 30_000])
    return {"amount": amount, "region": dice.choice(["eu", "us"]), "desk": dice.choice("ab")}


def new_values(dice: random.Random) -> Json:
    amount = repeating(dice)["amount"] + dice.random()
    return {"amount": amount, "region": f"{dice.getrandbits(64):x}", "desk": f"{dice.random():e}"}


def new_names(dice: random.Random) -> Json:
    amount, *others = new_values(dice).values()
    return {"amount": amount} | {f"{dice.getrandbits(64):x}": value for value in others}


class Office:
    """One workflow. Large amounts go to a director, who mostly rejects them."""

    def __init__(self, draw: Draw, uows: int, *, at_the_end: bool = False) -> None:
        self._draw, self._at_the_end = draw, at_the_end
        self._simulator, self._dice = Simulator(), random.Random(1)
        self._events, self._uows = count(1), count(1)
        self.work(uows)

    def work(self, uows: int) -> float:
        """The CPU time of an event, in µs."""
        lines = [(line, event) for _ in range(uows) for line, event in self._run()]
        began = time.process_time()
        for outputs in self._simulator.play(lines):
            assert all(output["type"] != "dead-letter" for output in outputs)
        return (time.process_time() - began) / len(lines) * 1e6

    def stored(self) -> int:
        rows = self._simulator.rows().items()
        return sum(len(body) for at, group in rows if at[0] in KINDS for body in group.values())

    def _run(self) -> Iterator[tuple[int, bytes]]:
        dice, number = self._dice, next(self._uows)
        attributes = self._draw(dice)
        run = {"uow_id": f"run{number}", "user_id": f"clerk{number % 20}", "role_id": "clerk"}
        checkout = {"type": "uow-checked-out", "attributes": attributes, "limit": 5, **run}
        is_large = attributes["amount"] > 10_000
        yield self._line(checkout)
        for step in ["read", *dice.sample(["check", "call"], 2), *["escalate"] * is_large]:
            for kind in ("step-started", "step-completed"):
                yield self._line({"type": kind, "step": {"id": step}, **run})
        approval = {"id": "approve", "type": "human_approval", "bound_by": "amount"}
        asked = self._line({"type": "step-started", "step": approval, "data": attributes, **run})
        choice = "reject" if dice.random() < (0.8 if is_large else 0.05) else "approve"
        yield asked
        yield self._line({"type": "decision-made", "request_id": asked[0], "choice": choice, **run})
        yield self._line(checkout)
        if choice == "approve":
            yield self._line({"type": "step-started", "step": {"id": "pay"}, **run})
        stated = {"attributes": attributes} if self._at_the_end else {}
        yield self._line({"type": "uow-completed", "status": "COMPLETED", **run, **stated})
        if number % 100 == 0:
            yield self._line({"type": "tick"})

    def _line(self, event: Json) -> tuple[int, bytes]:
        number = next(self._events)
        envelope = {"id": number, "time": 1_800_000_000 + number, "agent_id": "invoices"}
        return number, orjson.dumps(event | envelope)


def compare(title: str, ours: Office, base: Office, turns: int) -> None:
    tune_gc()
    costs = [(ours.work(TURN), base.work(TURN)) for _ in range(turns)]
    ratios = [one / other for one, other in costs]
    one, other = map(statistics.median, zip(*costs, strict=True))
    print(
        f"| {title} | {one:.0f} | {other:.0f} | {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f}) | {ours.stored() / 1e6:.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--uows", type=int, default=1000, help="of the base")
    parser.add_argument("--turns", type=int, default=11)
    arguments = parser.parse_args()
    uows, turns = arguments.uows, arguments.turns
    print("| load | µs an event | the base's | ratio (spread) | MB stored |\n|---|---|---|---|---|")
    scenes: list[tuple[str, Draw, int, bool]] = [
        ("Ten times the UOWs", repeating, 10 * uows, False),
        ("Values that never repeat", new_values, uows, False),
        ("Names that never repeat", new_names, uows, False),
        ("Ten times the UOWs, and neither repeats", new_names, 10 * uows, False),
        ("Values that never repeat, in `uow-completed` too", new_values, uows, True),
    ]
    for title, draw, size, at_the_end in scenes:
        ours = Office(draw, size, at_the_end=at_the_end)
        compare(title, ours, Office(repeating, uows, at_the_end=at_the_end), turns)


if __name__ == "__main__":
    main()
