"""A real Airflow, a habitus server with keys, and a vendor, all on loopback."""

import json
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from examples.engines.airflow_cluster import until
from tests.support.keys import caller, make_key

HERE = Path(__file__).parent
BIN = HERE.parents[1] / "build/airflow/bin"


class Fails(NamedTuple):
    status: int
    retry_after: int | None = None


class Vendor(ThreadingHTTPServer):
    """`answers` has a list for each path, whose last is repeated. A function in it is called."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.calls = {}, defaultdict(list)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def expect(self, **answers):
        self.answers, self.calls = answers, defaultdict(list)

    def counts(self):
        return {name: len(times) for name, times in self.calls.items() if times}

    def gap(self, name):
        first, second = self.calls[name]
        return second - first


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.calls[name].append(time.time())
        answers = self.server.answers.get(name, [name])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        answer = answer() if callable(answer) else answer
        self.send_response(answer.status if isinstance(answer, Fails) else 200)
        if isinstance(answer, Fails) and answer.retry_after:
            self.send_header("Retry-After", str(answer.retry_after))
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *args):
        pass


class Server:
    """habitus. Airflow has an engine's key."""

    def __init__(self, deployment):
        self.deployment, self._process = deployment, deployment.start_api()
        self.url = deployment.api_url
        self.admin = caller(self.url, make_key(deployment, "acme", "admin"))
        self.variables = {
            "HABITUS_API_URL": self.url,
            "HABITUS_API_KEY": make_key(deployment, "acme", "engine"),
            "HABITUS_DEADLINE_SECONDS": "30",
        }

    def stop(self):
        self._process.kill()
        self._process.wait()

    def start(self):
        self._process = self.deployment.start_api(int(self.url.rpartition(":")[2]))

    def send(self, kind, **fields):
        event = {"id": str(time.time_ns()), "type": kind, "user_id": "airflow", **fields}
        sent = self.admin.post("/v1/events?wait=true", json=event).raise_for_status().json()
        assert "dead-letter" not in {output["type"] for output in sent["outputs"]}, sent

    def save(self, *rules):
        for rule in rules:
            path = "/v1/rules" if rule.get("scope") == "tenant" else "/v1/users/airflow/rules"
            saved = self.admin.post(path, json=rule)
            assert saved.is_success, saved.text

    def questions(self, user_id="airflow"):
        return self.admin.get(f"/v1/users/{user_id}/decisions").raise_for_status().json()["items"]

    def answer(self, question, choice, by, user_id="airflow"):
        with caller(self.url, make_key(self.deployment, "acme", "user", by)) as person:
            path = f"/v1/users/{user_id}/decisions/{question['request_id']}"
            person.post(path, json={"choice": choice}).raise_for_status()

    def log(self, run):
        """The events and outputs of that DAG run, in order."""
        _, _, dag_id, _, run_id = run.split("/")
        rows = self.deployment.sql("SELECT value FROM log ORDER BY position")
        records = (json.loads(value) for (value,) in rows)
        return [
            one for one in records if (one.get("uow_id") or "").startswith(f"{dag_id}:{run_id}")
        ]

    def steps(self, run):
        """By the step's name: what was reported of it, with a failure's code."""
        found = defaultdict(list)
        for event in self.log(run):
            if event["type"].startswith("step-"):
                said = event.get("error", {}).get("code") or event["type"].removeprefix("step-")
                found[event["step"]["id"].partition(":")[0]].append(said)
        return dict(found)

    def endings(self, run, count=1):
        def look():
            found = [one["status"] for one in self.log(run) if one["type"] == "uow-completed"]
            return found if len(found) >= count else None

        return until(look)


class Stage:
    def __init__(self, airflow):
        self.airflow, self._scheduler, self._variables = airflow, ExitStack(), None

    def schedule(self, **variables):
        """From now on the scheduler, and so each task, has these variables."""
        if variables != self._variables:
            self.close()
            self._scheduler.enter_context(self.airflow.running("scheduler", **variables))
            self._variables = variables

    def close(self):
        self._scheduler.close()

    def tasks(self, run):
        """Each one's state and try. A mapped one's name ends in its index."""
        found = self.airflow.call("GET", f"{run}/taskInstances")["task_instances"]
        return {_name(one): (one["state"], one["try_number"]) for one in found}

    def until_state(self, run, name, state):
        until(lambda: self.tasks(run).get(name, ("",))[0] == state)

    def until_back(self, run, name):
        """Until a task that is held has had one more whole passage through a worker."""
        for _ in range(2):
            before = self.reschedules(run, name)
            until(lambda before=before: self.reschedules(run, name) > before)

    def reschedules(self, run, name):
        logs = (self.airflow.home / "logs").glob(f"*/run_id={run.split('/')[-1]}/*={name}/**/*.log")
        return sum(log.read_text().count("marking task as UP_FOR_RESCHEDULE") for log in logs)

    def result(self, run, name):
        return self.airflow.call("GET", f"{run}/taskInstances/{name}/xcomEntries/return_value")[
            "value"
        ]


def _name(instance):
    index = instance["map_index"]
    return instance["task_id"] + (f"[{index}]" if index >= 0 else "")
