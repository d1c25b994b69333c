"""Writes a small backup of made-up work, for later releases to restore. Run it once for a release
that changes the format or adds a migration, and never replace a released one:

    python -m tests.frozen.freeze
"""

import random
import tempfile
from pathlib import Path

from habitus.agents.replay.recorded import RELEASE
from tests.support.deployment import Deployment
from tests.support.maintenance import habitus, publish, stop
from tests.support.scenes import USUAL, Cast
from tests.support.services import running_services
from tests.support.story import Events


def events():
    users = [f"user{number}" for number in range(6)]
    cast, story = Cast(users, random.Random(1), repertoire=dict.fromkeys(USUAL, 1)), Events()
    story.work("erin", "read", "pay")
    story.send("user-erased", user_id="erin")
    story.rule("no-surveys", "conditional_skip", {"step_pattern": "survey"}, "skip")
    story.send("shadow-mode-set", enabled=False)
    story.tick()
    return story.events + [cast.next_event() for _ in range(450)]


def main():
    with (
        running_services() as services,
        tempfile.TemporaryDirectory() as folder,
        Deployment(services, Path(folder), partitions=2) as deployment,
    ):
        worker = deployment.start_worker()
        publish(deployment, events())
        stop(worker)
        habitus(deployment, "keys", "create", "--scope", "engine", "--name", "frozen")
        deployment.sql("UPDATE audit SET actor = 'os:operator', target = ''")
        file = Path(__file__).with_name(f"{RELEASE}.backup")
        print(habitus(deployment, "backup", file).stdout, end="")


if __name__ == "__main__":
    main()
