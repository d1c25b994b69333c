"""What the tests of the client and of its adapters share."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from habitus.memory.uows import UOWS

ROOT = Path(__file__).parents[2]
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
}
FAILED = "order {}: failed: the warehouse is overloaded (calls: 1)"
RESERVED = "order {0}: {{'reserved': {0}}} (calls: 2)"
_THEIRS = ("HABITUS_", "LANGCHAIN_", "LANGSMITH_", "PREFECT_", "TEMPORAL_")


class Busy(Exception):
    status_code = 503


class Limited(Exception):
    status_code = 429


class Flaky:
    """Raises these errors in turn, and then returns "done"."""

    def __init__(self, *errors):
        self.errors, self.calls = list(errors), 0

    def __call__(self):
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return "done"


def rule(rule_type, pattern, action, params=None, **trigger):
    return {
        "rule_type": rule_type,
        "trigger_condition": {"step_pattern": pattern, **trigger},
        "action": {"type": action, "params": params or {}},
    }


def retry(pattern="*", **params):
    return rule("auto_retry", pattern, "retry", params, error_pattern="503")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def stopped_habitus():
    """The URL of a port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def environment(**variables):
    others = {name: value for name, value in os.environ.items() if not name.startswith(_THEIRS)}
    return others | NO_TELEMETRY | variables


def run_python(*arguments, cwd=ROOT, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment(**variables), cwd=cwd, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done


def check_example_learns(name, live, user_id, **variables):
    """Two runs fail. The third failure makes a rule, under which that run recovers."""
    done = run_python(
        f"examples/engines/{name}.py",
        HABITUS_API_URL=live.deployment.api_url,
        HABITUS_TENANT=live.tenant,
        HABITUS_DEADLINE_SECONDS="30",
        **variables,
    )
    assert done.stdout.splitlines() == [FAILED.format(1), FAILED.format(2), RESERVED.format(3)]
    live.send("cache-invalidated", user_id=user_id, name="anything")  # all before it is applied
    (learned,) = live.http.get(f"/v1/users/{user_id}/rules").json()["items"]
    assert learned["trigger_condition"]["step_pattern"] == "warehouse_*"
    assert (learned["created_from"], learned["success_count"]) == ("shadow_agent", 1)
    uows = live.read(lambda reader: reader.rows(UOWS, owner=user_id))
    assert sorted(uow.status for _, uow in uows) == ["COMPLETED", "FAILED", "FAILED"]


def check_example_without_habitus(name, **variables):
    with stopped_habitus() as url:
        done = run_python(f"examples/engines/{name}.py", HABITUS_API_URL=url, **variables)
    assert done.stdout.splitlines() == [FAILED.format(order) for order in (1, 2, 3)]
