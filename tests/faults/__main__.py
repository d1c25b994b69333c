"""The long fault test, on a stack of its own. It exits with 1 if it finds a problem.

python -m tests.faults --events 200000 --faults 24 --seed 1
"""

import argparse
import asyncio
import json
import shutil
import sys
import time
import traceback
from pathlib import Path

from tests.faults import aftermath, faults
from tests.faults.load import Load
from tests.faults.mutants import MUTANTS
from tests.faults.trial import trial
from tests.support.services import own_stack

_ANSWERED_AGAIN_SECONDS = 15
_BEGAN = time.monotonic()


def say(text):
    print(f"{time.monotonic() - _BEGAN:5.0f} s  {text}", flush=True)


async def examine(options, folder, report):
    """Fills in the report as it goes, so that a run that breaks still leaves its figures."""
    load = Load(options.events, options.faults, options.seed)
    plan, problems = faults.draw(options.faults, options.seed), report["problems"]
    if options.without == "fencing":
        plan[0] = (faults.freeze_in_commit,)  # however few the rounds
    report |= {"events": load.events, "records": sum(map(len, load.rounds))}
    report |= {"step_events": len(load.steps), "faults": sum(map(len, plan))}
    settings = {"clock_enabled": options.clock, "tick_seconds": 2, "say": say}
    with own_stack() as (stack, services):
        async with trial(services, folder / "fault-free", load, **settings) as reference:
            await reference.play()
            problems += [f"without faults: {problem}" for problem in reference.problems]
        async with trial(services, folder / "faults", load, stack=stack, **settings) as run:
            if options.without:
                await MUTANTS[options.without](run.cluster.database)
            await run.play(plan, workers=3, seconds=options.round_seconds, seed=options.seed)
            problems += run.problems + run.census.differences(reference.census)
            report |= {
                "outputs": dict(sorted(run.census.outputs.items())),
                "rows": dict(sorted(run.census.rows.items())),
                "outputs_redelivered": run.census.redelivered,
                "redis_copies_compared": run.copies_compared,
                "timings": run.timings(),
            }
            problems += slow_takeovers(report["timings"], plan)
            if not options.without:
                say("resetting the consumer group")
                problems += await aftermath.reset_group(run.cluster)
                say("verifying by replay, before and after altering a row")
                problems += await aftermath.verify_by_replay(run.cluster)
                altered = await aftermath.alter_a_row(run.cluster)
                problems += await aftermath.verify_by_replay(run.cluster, altered)


def slow_takeovers(timings, plan):
    """A kill during an outage is not judged: nobody can answer then."""
    kills = [fault.__name__ for fault in faults.KILLS]
    return [
        f"round {one['round']}: a killed worker's users waited {one['answered_again']} s"
        for one in timings
        if one["fault"] in kills
        and one["answered_again"] > _ANSWERED_AGAIN_SECONDS
        and not set(plan[one["round"] - 1]) & set(faults.OUTAGES)
    ]


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__.split("\n")[0])
    parser.add_argument("--events", type=positive, default=200_000)
    parser.add_argument("--faults", type=positive, default=24, help="rounds; some get two faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--round-seconds", type=positive, default=15)
    parser.add_argument("--clock", action="store_true", help="let the workers tick")
    parser.add_argument("--without", choices=MUTANTS, help="a safeguard to take out")
    options = parser.parse_args()
    if options.events < 500 * options.faults:
        parser.error("--events: give at least 500 for each fault, so that it has work to land on")

    name = f"seed-{options.seed}" + (f"-without-{options.without}" if options.without else "")
    folder = Path("build", "faults", name).absolute()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    report = {"options": vars(options), "problems": []}
    try:
        asyncio.run(examine(options, folder, report))
    except* Exception as errors:
        traceback.print_exception(errors)
        report["problems"] += [f"the run broke off: {error!r}" for error in errors.exceptions]
    report["seconds"] = round(time.monotonic() - _BEGAN)
    (folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    for timing in report.get("timings", ()):
        say("  ".join(f"{name} {value}" for name, value in timing.items()))
    for problem in report["problems"]:
        say(f"PROBLEM: {problem}")
    say(f"{'FAILED' if report['problems'] else 'passed'}: see {folder / 'report.json'}")
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
