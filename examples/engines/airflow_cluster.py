"""A throwaway Airflow on loopback: an API server on SQLite, and a scheduler with its executor."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx

PROGRAM = Path(sys.executable).with_name("airflow")


class Airflow:
    """`dags` is a file or a folder, and is read once. The processes log to files in `home`."""

    def __init__(
        self, home: Path, dags: Path, variables: dict[str, str], program: Path = PROGRAM
    ) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.home, self._program, self._stack = home, program, ExitStack()
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v2", timeout=60)
        (home / "dags").mkdir()
        (home / "dags" / dags.name).symlink_to(dags)
        own = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        self.variables = own | {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",  # its first answer is slow
            **variables,
        }

    def __enter__(self) -> Self:
        self.command("db", "migrate")
        with ExitStack() as stack:
            stack.enter_context(self.running("api-server"))
            self.command("dags", "reserialize")
            self.api.headers["Authorization"] = f"Bearer {until(self._token)}"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self.api.close()
        self._stack.close()

    def command(self, *arguments: str, **variables: str) -> str:
        command, variables = [self._program, *arguments], self.variables | variables
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"airflow {' '.join(arguments)}: {done.stdout}{done.stderr}")
        return done.stdout

    @contextmanager
    def running(self, part: str, **variables: str) -> Iterator[None]:
        command = [self._program, part, *([] if part == "api-server" else ["--skip-serve-logs"])]
        with (self.home / f"{part}.log").open("a") as log:
            variables = self.variables | variables
            process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        try:
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            process.wait()

    def call(self, method: str, path: str, **body: Any) -> Any:
        return self.api.request(method, path, json=body or None).raise_for_status().json()

    def trigger(self, dag_id: str, **conf: Any) -> str:
        """Returns the run's path."""
        run = self.call("POST", f"/dags/{dag_id}/dagRuns", logical_date=None, conf=conf)
        return f"/dags/{dag_id}/dagRuns/{run['dag_run_id']}"

    def outcome(self, run: str) -> str:
        def ending() -> str | None:
            state: str = self.call("GET", run)["state"]
            return state if state in ("success", "failed") else None

        return str(until(ending))

    def _token(self) -> str | None:
        with suppress(httpx.TransportError):
            return str(self.api.get(self.api.base_url.join("/auth/token")).json()["access_token"])
        return None


def until(look: Callable[[], Any], seconds: float = 180) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Airflow did not get there in {seconds} s")
        time.sleep(0.5)
    return found
