"""How well discovered procedures predict a model's next tool call, on tasks that were not mined.

    python benchmarks/discovery.py RUNS

RUNS holds runs in OpenAI's chat format. They are split by `task_id` where they have one, so that
no task is on both sides. Each half is mined in turn, and the other half is predicted.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, groupby, pairwise

from habitus.engine.simulator import Simulator
from habitus.memory.procedures.discovery import proposals
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.reading import read_log


@dataclass
class Run:
    task: str
    calls: list[str]
    status: str


@dataclass
class Guesses:
    actual: str
    proposed: str | None
    proposed_once: str | None  # with no regard to `repeats`
    commonest: str
    follower: str


def read_runs(path: str, task_field: str | None) -> list[Run]:
    # The reader has no place for a task, so it is read as the actor.
    log = read_log([path], Options(actor=task_field))
    calls = defaultdict(list)
    for step in log.steps:
        calls[step.case].append(step.name)
    return [
        Run(ending.actor if task_field else case, calls[case], ending.status or "CANCELLED")
        for case, ending in log.endings.items()
    ]


def mine(runs: list[Run]) -> list[Json]:
    simulator, ids = Simulator(), count()
    for number, run in enumerate(runs):
        events: list[Json] = [{"type": "step-started", "step": {"id": c}} for c in run.calls]
        for event in [*events, {"type": "uow-completed", "status": run.status}]:
            simulator.send(event | {"id": next(ids), "user_id": "agent", "uow_id": number})
    return simulator.read("default", lambda reader: proposals(reader, "agent"))


def predict(proposed: list[Json], before: list[str]) -> str | None:
    """What follows the longest stretch of a proposal that the run has just made."""
    made = [name for name, _ in groupby(before)]
    for length in range(len(made), 0, -1):
        for chain in (proposal["steps"] for proposal in proposed):
            for place in range(length, len(chain)):
                if chain[place - length : place] == made[-length:]:
                    return str(chain[place])
    return None


def guesses(mined: list[Run], unseen: list[Run]) -> Iterator[Guesses]:
    """For each call that follows another. Every guesser knows only the mined runs."""
    proposed = mine(mined)
    loops = {step for proposal in proposed for step in proposal["repeats"]}
    [(commonest, _)] = Counter(call for run in mined for call in run.calls).most_common(1)
    links = Counter(link for run in mined for link in pairwise(run.calls)).most_common()
    for run in unseen:
        for place, (last, actual) in enumerate(pairwise(run.calls), 1):
            next_step = predict(proposed, run.calls[:place])
            yield Guesses(
                actual=actual,
                proposed=last if last in loops else next_step,
                proposed_once=next_step,
                commonest=commonest,
                follower=next((b for (a, b), _ in links if a == last), commonest),
            )


def report(title: str, calls: list[Guesses], proposed: Callable[[Guesses], str | None]) -> None:
    """Proposals often have no guess, so all guessers are also scored where they have one."""
    covered = [call for call in calls if proposed(call) is not None]
    guessers: dict[str, Callable[[Guesses], str | None]] = {
        "the proposals": proposed,
        "the proposals, else the commonest call": lambda call: proposed(call) or call.commonest,
        "always the commonest call": lambda call: call.commonest,
        "the last call's commonest follower": lambda call: call.follower,
    }
    print(f"\n{title:42}{f'of {len(covered)} covered':>16}{f'of all {len(calls)}':>16}")
    for name, guess in guessers.items():
        row = f"  {name:40}"
        for among in (covered, calls):
            right = sum(guess(call) == call.actual for call in among)
            row += f"{right:8}{right / max(len(among), 1):8.1%}"
        print(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs")
    parser.add_argument("--task", default="task_id", help='the field of the task, or ""')
    arguments = parser.parse_args()
    try:
        runs = read_runs(arguments.runs, arguments.task or None)
    except HabitusError as error:
        parser.error(str(error))
    tasks = list(dict.fromkeys(run.task for run in runs))
    halves = [[run for run in runs if run.task in tasks[first::2]] for first in (0, 1)]
    if not all(any(run.calls for run in half) for half in halves):
        parser.error("each half of the tasks needs a tool call")
    print(f"{len(runs)} runs of {len(tasks)} tasks. Mined on all of them:")
    for proposal in mine(runs):
        print(
            f"  support {proposal['support']:3}, consistency {proposal['consistency']:.0%}, "
            f"success {proposal['success_rate']:.0%} against "
            f"{proposal['other_success_rate'] or 0:.0%}: {' -> '.join(proposal['steps'])}"
            f"{''.join(f'; {step} repeats' for step in proposal['repeats'])}"
        )
    first, second = list(guesses(*halves)), list(guesses(*reversed(halves)))
    print("\nRight guesses at the next call, on tasks that were not mined:")
    report("Mined on the first half", first, lambda call: call.proposed)
    report("Mined on the second half", second, lambda call: call.proposed)
    report("Both", first + second, lambda call: call.proposed)
    report("Both, with repeats ignored", first + second, lambda call: call.proposed_once)


if __name__ == "__main__":
    main()
