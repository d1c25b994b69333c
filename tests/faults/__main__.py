"""The long fault test, on production's shape of services. It exits with 1 if it finds a problem.

python -m tests.faults --events 200000 --faults 40 --seed 1
"""

import argparse
import asyncio
import json
import shutil
import sys
import time
import traceback
from pathlib import Path

from habitus.client.errors import leaves
from tests.faults import aftermath, faults, results
from tests.faults.cluster import Broken
from tests.faults.load import Load
from tests.faults.mutants import MUTANTS
from tests.faults.shape import shape_around
from tests.faults.trial import trial
from tests.support.brokers import three_brokers

_BEGAN = time.monotonic()
_KINDS = {kind.__name__: kind for kind in faults.KINDS}


def say(text):
    print(f"{time.monotonic() - _BEGAN:5.0f} s  {text}", flush=True)


async def examine(shape, options, folder, report):
    """Fills in the report as it goes, so that a run that breaks still leaves its figures."""
    mutant, problems = MUTANTS.get(options.without), report["problems"]
    plan = faults.draw(options.faults, options.seed, [_KINDS[name] for name in options.only])
    if mutant:
        plan = [(mutant.fault,)] * options.faults
    load = Load(options.events, len(plan), options.seed)
    report |= {"events": load.events, "faults": sum(map(len, plan))}
    settings = {"clock_enabled": options.clock, "tick_seconds": 2, "say": say}
    async with trial(shape, folder / "faults", load, mutant, **settings) as run:
        report |= {"timings": run.timings, "exercised": run.exercised}
        try:
            await run.play(plan, seconds=options.round_seconds, seed=options.seed)
        finally:
            problems += run.problems + results.too_slow(run.timings)
        run.exercised["outputs that came again"] = run.census.redelivered
        if not mutant:
            say("resetting the consumer group")
            problems += await aftermath.reset_group(run.cluster)
            say("verifying by replay")
            problems += await aftermath.verify_by_replay(run.cluster)
            say("verifying by replay, with a row altered")
            altered = await aftermath.alter_a_row(run.cluster)
            problems += await aftermath.verify_by_replay(run.cluster, altered)
    if not (mutant and mutant.shows_in(problems)):
        say("playing the load without faults")
        async with trial(shape, folder / "fault-free", load, **settings) as reference:
            await reference.play_calmly()
        problems += [f"without faults: {problem}" for problem in reference.problems]
        problems += run.census.differences(reference.census)


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__.split("\n")[0])
    parser.add_argument("--events", type=positive)
    parser.add_argument("--faults", type=positive)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--round-seconds", type=positive, default=6)
    parser.add_argument("--clock", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--only", nargs="+", choices=_KINDS, default=[*_KINDS], metavar="FAULT")
    parser.add_argument("--without", choices=MUTANTS, help="a safeguard to take out")
    options = parser.parse_args()
    is_whole = not options.without and options.only == [*_KINDS]
    few = 1 if options.without else len(options.only)
    options.faults = options.faults or (40 if is_whole else few)
    options.events = options.events or options.faults * (5000 if is_whole else 1000)
    if options.events < 500 * options.faults:
        parser.error("--events: give at least 500 for each fault, so that it has work to land on")
    return options


def main():
    options = parse()
    name = f"seed-{options.seed}" + (f"-without-{options.without}" if options.without else "")
    folder = Path("build", "faults", name).absolute()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    report = {"options": vars(options), "problems": []}
    say("starting the services")
    try:
        with three_brokers(folder) as brokers, shape_around(brokers, folder) as shape:
            asyncio.run(examine(shape, options, folder, report))
    except* Broken as errors:
        report["problems"] += [
            f"the run broke off: {error}" for error in set(map(str, leaves(errors)))
        ]
    except* Exception as errors:
        traceback.print_exception(errors)
        report["problems"] += [f"the run broke off: {error!r}" for error in leaves(errors)]
    finally:
        for records in folder.glob("broker-*/**/log"):
            shutil.rmtree(records, ignore_errors=True)
    report["seconds"] = round(time.monotonic() - _BEGAN)
    (folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    print(f"\n{results.table(report.get('timings', ()))}\n")
    for what, times in sorted(report.get("exercised", {}).items()):
        say(f"{what}: {times:,}")
    for problem in report["problems"]:
        say(f"PROBLEM: {problem}")
    if options.without:
        is_caught = MUTANTS[options.without].shows_in(report["problems"])
        say(f"the lack of {options.without} was {'caught' if is_caught else 'NOT CAUGHT'}")
    say(f"{'FAILED' if report['problems'] else 'passed'}: see {folder / 'report.json'}")
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
