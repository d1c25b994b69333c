"""What the Airflow adapter adds to a task that does nothing, with habitus there and away.

It needs the environment that `make test-airflow` makes. habitus runs on an SQLite file.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from examples.engines.airflow_cluster import Airflow

TASKS = 8
DAG = f"""
from airflow.sdk import chain, dag, task

@dag
def idle():
    chain(*(task(task_id=f"idle_{{n}}")(lambda: None)() for n in range({TASKS})))

idle()
"""


def url_of(bound: socket.socket) -> str:
    return f"http://127.0.0.1:{bound.getsockname()[1]}"


def durations(airflow: Airflow, **variables: str) -> list[float]:
    with airflow.running("scheduler", **variables):
        run = airflow.trigger("idle")
        if airflow.outcome(run) != "success":
            raise SystemExit("the run failed")
    instances = airflow.call("GET", f"{run}/taskInstances")["task_instances"]
    return [one["duration"] for one in instances]


def main() -> None:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (closed := stack.enter_context(socket.socket())).bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as free:
            there, port = url_of(free), free.getsockname()[1]
        command = [sys.executable, "-m", "habitus.cli", "serve", "--database", home / "habitus.db"]
        variables, quiet = os.environ | {"HABITUS_PORT": str(port)}, subprocess.DEVNULL
        server = subprocess.Popen(command, env=variables, stdout=quiet, stderr=quiet)
        stack.enter_context(server)
        stack.callback(server.terminate)
        (home / "idle.py").write_text(DAG)
        program = Path(__file__).parents[1] / "build/airflow/bin/airflow"
        airflow = stack.enter_context(Airflow(home, home / "idle.py", {}, program))
        places = {"there": there, "a closed port": url_of(closed), "silent": url_of(silent)}
        bare = statistics.median(durations(airflow))
        print(f"adapter off: median {bare:.2f} s")
        for name, url in places.items():
            found = durations(airflow, AIRFLOW__HABITUS__ENABLED="true", HABITUS_API_URL=url)
            median = statistics.median(found)
            print(f"{name}: median {median:.2f} s ({median / bare:.1f}x), most {max(found):.2f} s")
        if server.poll() is not None:
            raise SystemExit("habitus was not there")


if __name__ == "__main__":
    main()
