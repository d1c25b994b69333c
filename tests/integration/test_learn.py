import json
import time
from pathlib import Path

import orjson

from habitus.memory.roles.queries import census
from habitus.schemas.times import parse_time
from tests.support.deployment import eventually

SAMPLE = Path(__file__).parents[2] / "examples" / "logs" / "refunds.csv"


def test_the_stack_learns_what_learn_reports_and_a_second_import_changes_nothing(live):
    offline = json.loads(live.command("learn", SAMPLE, "--json").stdout)
    assert (offline["harvested"], len(offline["promoted"])) == (34, 5)

    first = live.command("learn", SAMPLE, "--json", "--publish")
    again = live.command("learn", SAMPLE, "--json", "--publish")

    assert json.loads(first.stdout) == json.loads(again.stdout) == offline
    assert "392 events had been imported before" in again.stderr
    assert len(live.read(census).promoted) == 5


def test_an_import_waits_for_the_first_worker_and_survives_its_clock(deployment):
    began = time.time()
    learn = deployment.spawn("learn", SAMPLE, "--publish", "--workflow", "refunds")
    eventually(lambda: "Waiting for a worker" in learn.log.read_text())
    endings = deployment.outputs("uow-completed")
    assert len(endings) == 60
    assert began <= max(parse_time(ending["time"]) for ending in endings) / 1000 <= time.time()

    deployment.start_worker(HABITUS_CLOCK_ENABLED="true", HABITUS_TICK_SECONDS="0.2")

    assert learn.wait(60) == 0
    assert "34 personal entries and 5 promoted patterns" in learn.log.read_text()

    def guidance():
        asker = {"user_id": "new", "uow_id": "new", "role_id": "Support", "agent_id": "refunds"}
        checkout = {"id": str(time.time()), "type": "uow-checked-out", **asker}
        answer = deployment.command("publish", "-", "--wait", input=orjson.dumps(checkout))
        return json.loads(answer.stdout)["guidance"]

    assert eventually(guidance)[0]["then"] == {"step": "Ask for photo"}
