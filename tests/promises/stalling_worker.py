"""The release's `habitus`, whose worker leaves a stage of its work undone once told to.

A file in the folder `STALLS` names each stall. None is ever lifted, so when the process has ended,
Postgres and Kafka hold what a crash at those stages would have left. It runs on the release alone.
"""

import os
from pathlib import Path

from habitus.agents.pipeline import Pipeline
from habitus.agents.runner import Runner
from habitus.cli.main import main

run, send = Runner.run, Pipeline._send


def stalled(stage, lanes):
    return any(Path(os.environ["STALLS"], f"{lane.side} lanes {stage}").exists() for lane in lanes)


async def run_unless_stalled(self, cuts):
    if not stalled("read nothing", cuts):
        await run(self, cuts)


async def send_unless_stalled(self, entries):
    await send(self, [one for one in entries if not stalled("send nothing", one.commit.steps)])


if __name__ == "__main__":
    Runner.run, Pipeline._send = run_unless_stalled, send_unless_stalled
    main()
