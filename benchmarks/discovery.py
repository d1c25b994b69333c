"""How well discovered procedures predict a model's next tool call, on tasks that were not mined.

    python benchmarks/discovery.py RUNS

RUNS holds runs in OpenAI's chat format. They are split by `task_id` where they have one, so that
no task is on both sides. Each half is mined in turn, and the other half is predicted.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import count, groupby, pairwise

from habitus.cli.logs.model import Options
from habitus.cli.logs.reading import read_log
from habitus.memory.procedures.discovery import proposals
from habitus.memory.simulator import Simulator
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError


@dataclass
class Run:
    task: str
    calls: list[str]
    status: str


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


def score(mined: list[Run], unseen: list[Run], tally: Counter[str]) -> None:
    proposed = mine(mined)
    loops = {step for proposal in proposed for step in proposal["repeats"]}
    [(commonest, _)] = Counter(call for run in mined for call in run.calls).most_common(1)
    links = Counter(link for run in mined for link in pairwise(run.calls)).most_common()
    for run in unseen:
        for place, (last, actual) in enumerate(pairwise(run.calls), 1):
            next_step = predict(proposed, run.calls[:place])
            guess = last if last in loops else next_step
            follower = next((b for (a, b), _ in links if a == last), commonest)
            hits = {
                "calls": True,
                "a proposal applies": guess is not None,
                "proposals are right": guess == actual,
                "the commonest call is right there": guess is not None and commonest == actual,
                "proposals are right, repeats ignored": next_step == actual,
                "proposals, or else the commonest call": (guess or commonest) == actual,
                "always the commonest call": commonest == actual,
                "always the last call's commonest follower": follower == actual,
            }
            tally.update({name: int(hit) for name, hit in hits.items()})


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
    print(f"{len(runs)} runs of {len(tasks)} tasks. Mined on all of them:")
    for proposal in mine(runs):
        print(
            f"  support {proposal['support']:3}, consistency {proposal['consistency']:.0%}, "
            f"success {proposal['success_rate']:.0%} against "
            f"{proposal['other_success_rate'] or 0:.0%}: {' -> '.join(proposal['steps'])}"
            f"{''.join(f'; {step} repeats' for step in proposal['repeats'])}"
        )
    halves = [[run for run in runs if run.task in tasks[first::2]] for first in (0, 1)]
    tally: Counter[str] = Counter()
    score(halves[0], halves[1], tally)
    score(halves[1], halves[0], tally)
    calls = tally.pop("calls")
    print(f"Of {calls} calls that follow another, on tasks that were not mined:")
    for name, hits in tally.items():
        print(f"  {name:44}{hits:5}{hits / calls:8.1%}")


if __name__ == "__main__":
    main()
