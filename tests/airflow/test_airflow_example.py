import subprocess

from tests.airflow.airflow_stage import BIN
from tests.support.clients import ROOT, environment


def test_two_runs_fail_and_the_third_recovers_by_what_habitus_has_learned(habitus):
    done = subprocess.run(
        [BIN / "python", ROOT / "examples/engines/airflow_runs.py"],
        env=environment(**habitus.variables, PYTHONPATH=""),
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == [
        "order 1: failed (calls: 1)",
        "order 2: failed (calls: 1)",
        "order 3: success (calls: 2)",
    ], done.stderr
    rules = habitus.admin.get("/v1/users/airflow/rules").json()["items"]
    (learned,) = (one for one in rules if one["trigger_condition"]["step_pattern"] == "warehouse_*")
    assert (learned["created_from"], learned["success_count"]) == ("shadow_agent", 1)
