"""How well discovered procedures predict the next call, in runs that were not mined.

    python benchmarks/discovery.py RUNS [--task FIELD]
    python benchmarks/discovery.py --speed

RUNS is any log that `habitus learn` reads, taken as one user's. Its earlier half is mined and its
later half is predicted. Where runs share tasks, every other task is also mined and the rest
are predicted, both ways round, so that no task is on both sides. HABITUS_DISCOVERY_* apply.
"""

import argparse
import random
import time
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, pairwise

from habitus.engine.simulator import Simulator
from habitus.memory.procedures.discovery import discover, proposals
from habitus.memory.procedures.trails import Trail
from habitus.memory.procedures.trials import guesses
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings, from_environment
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
    commonest: str
    follower: str


_GUESSERS: dict[str, Callable[[Guesses], str | None]] = {
    "the proposals": lambda call: call.proposed,
    "the proposals, else the commonest call": lambda call: call.proposed or call.commonest,
    "always the commonest call": lambda call: call.commonest,
    "the last call's commonest follower": lambda call: call.follower,
}


def read_runs(path: str, task_field: str | None) -> list[Run]:
    # The reader has no place for a task, so it is read as the actor.
    log = read_log([path], Options(actor=task_field))
    runs = {
        case: Run(ending.actor if task_field else case, [], ending.status or "CANCELLED")
        for case, ending in log.endings.items()
    }
    for step in sorted(log.steps, key=lambda step: step.time):
        # An event log does not say how a case ended.
        runs.setdefault(step.case, Run(step.case, [], "COMPLETED")).calls.append(step.name)
    return list(runs.values())


def mine(runs: list[Run], policy: Policy) -> list[Json]:
    simulator, ids = Simulator(policy), count()
    for number, run in enumerate(runs):
        events: list[Json] = [{"type": "step-started", "step": {"id": c}} for c in run.calls]
        for event in [*events, {"type": "uow-completed", "status": run.status}]:
            simulator.send(event | {"id": next(ids), "user_id": "agent", "uow_id": number})
    return simulator.read("default", lambda reader: proposals(reader, "agent"))


def predict(mined: list[Run], unseen: list[Run], policy: Policy) -> Iterator[Guesses]:
    """For each call that follows another. Every guesser knows only the runs in the window."""
    mined = [run for run in mined if run.calls][-policy.discovery_window :]
    proposed = mine(mined, policy)
    describe(proposed)
    [(commonest, _)] = Counter(call for run in mined for call in run.calls).most_common(1)
    links = Counter(link for run in mined for link in pairwise(run.calls)).most_common()
    followers = dict(link for link, _ in reversed(links))
    for run in unseen:
        made = ChainMap(*(guesses(one["steps"], one["repeats"], run.calls) for one in proposed))
        for place, (last, actual) in enumerate(pairwise(run.calls), 1):
            yield Guesses(actual, made.get(place), commonest, followers.get(last, commonest))


def describe(proposed: list[Json]) -> None:
    for one in proposed:
        steps = (step + " (repeats)" * (step in one["repeats"]) for step in one["steps"])
        trial = "{right} of {guesses} against {commonest_right}".format(**one["trial"])
        print(f"  support {one['support']}, its trial {trial}: {' -> '.join(steps)}")
    if not proposed:
        print("  nothing is proposed")


def report(calls: list[Guesses]) -> None:
    """Proposals often have no guess, so all guessers are also scored where they have one."""
    covered = [call for call in calls if call.proposed is not None]
    print(f"\n  {'right guesses':40}{f'of {len(covered)} covered':>16}{f'of all {len(calls)}':>16}")
    for name, guess in _GUESSERS.items():
        row = f"  {name:40}"
        for among in (covered, calls):
            right = sum(guess(call) == call.actual for call in among)
            row += f"{right:8}{right / max(len(among), 1):8.1%}"
        print(row)


def speed() -> None:
    """A full window of the longest trails."""
    rng, names = random.Random(0), [f"step_{n}" for n in range(640)]
    histories = {
        "one routine": [names[:64]] * 512,
        "eight routines": [names[n % 8 * 64 :][:64] for n in range(512)],
        "random, of 8 steps": [rng.choices(names[:8], k=64) for _ in range(512)],
        "random, of 640 steps": [rng.choices(names, k=64) for _ in range(512)],
    }
    for name, runs in histories.items():
        trails, times = [Trail(True, steps) for steps in runs], []
        for _ in range(3):
            began = time.process_time()
            found = discover(trails, Policy())
            times.append(time.process_time() - began)
        print(f"{name:24}{min(times) * 1000:6.0f} ms, {len(found)} proposals")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("runs", nargs="?")
    what.add_argument("--speed", action="store_true", help="time the query on 512 long trails")
    parser.add_argument("--task", default="task_id", help='the field of the task, or ""')
    arguments = parser.parse_args()
    if arguments.speed:
        speed()
        return
    try:
        policy = from_environment(Settings)
        runs = read_runs(arguments.runs, arguments.task or None)
    except HabitusError as error:
        parser.error(str(error))
    tasks = list(dict.fromkeys(run.task for run in runs))
    splits = {"Later runs": [(runs[: len(runs) // 2], runs[len(runs) // 2 :])]}
    if len(tasks) < len(runs):
        one, other = ([run for run in runs if run.task in tasks[first::2]] for first in (0, 1))
        splits["Other tasks, both ways round"] = [(one, other), (other, one)]
    if not all(any(run.calls for run in mined) for some in splits.values() for mined, _ in some):
        parser.error("each half of the runs needs a call")
    print(f"{len(runs)} runs of {len(tasks)} tasks")
    for title, some in splits.items():
        print(f"\n{title}:")
        report([call for mined, unseen in some for call in predict(mined, unseen, policy)])


if __name__ == "__main__":
    main()
