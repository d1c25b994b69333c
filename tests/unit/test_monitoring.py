"""Counting, a worker's probes, and that the deployment's files fit the product."""

import asyncio
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from habitus.drivers.stack.monitoring import Health, monitor
from habitus.engine import metrics
from habitus.engine.metrics import BOUNDS, as_metrics
from habitus.local.ports import Ports, is_free
from habitus.schemas.access import AccessSettings
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.settings import Settings, from_environment
from habitus.service.readiness import within

ROOT = Path(__file__).parents[2]
WELL = {"kafka": "ok", "postgres": "ok", "redis": "ok"}
NOW = 1_800_000_000_000
_EDGES = [round(bound * 1000) + step for bound in BOUNDS for step in (-1, 0, 1)]


@given(st.lists(st.integers(-50, 10**7) | st.sampled_from(_EDGES)))
def test_a_batchs_latencies_are_bucketed_as_if_one_by_one(ages):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "tally", tally := defaultdict(float))
        patch.setattr(metrics.time, "time_ns", lambda: NOW * 1_000_000)
        metrics.record_batch("user", [NOW - age for age in ages], {"made-up": 1}, {}, 0.1)
    samples = [sample for metric in as_metrics(tally, "") for sample in metric.samples]
    assert [
        one.value
        for one in samples
        if one.name == "latency_seconds_bucket" and one.labels["side"] == "user"
    ] == [*(sum(age / 1000 <= bound for age in ages) for bound in BOUNDS), len(ages)]
    assert "made-up" not in str(samples)


class Watched(Health):
    def __init__(self):
        self.now = 0
        super().__init__(300, lambda: self.now)

    def after(self, seconds, polls, restarts=0, **states):
        for _ in range(seconds):
            self.now += 1
            self.note(WELL | states, polls, restarts)


def test_a_worker_is_stuck_only_if_it_stands_still_while_its_services_answer():
    health = Watched()
    health.phase = "reading"
    health.after(1000, polls=1, postgres="Postgres: refused")
    health.after(299, polls=1, redis="Redis: refused")
    assert health.liveness() and health.readiness()["status"] == "degraded"
    health.after(2, polls=1)
    for probe in (health.liveness, health.readiness):
        with pytest.raises(Unavailable, match="no fetch for 301 s"):
            probe()
    health.after(1, polls=2)
    assert health.readiness()["status"] == "ok"


def test_a_worker_that_keeps_starting_over_is_alive_but_not_ready():
    health = Watched()
    health.phase = "reading"
    for n in range(1, 200):
        health.after(3, polls=n, restarts=n)
        with pytest.raises(Unavailable, match="start over"):
            health.readiness()
    assert health.liveness()
    health.after(5, polls=200, restarts=199)
    assert health.readiness()["status"] == "ok"


def test_the_probes_are_answered_while_the_event_loop_is_not_turning():
    health, port = Watched(), Ports().choose()
    with monitor("127.0.0.1", range(port, port + 1), health), httpx.Client() as http:

        def ask(path):
            response = http.get(f"http://127.0.0.1:{port}{path}")
            return response.status_code, response.json().get("detail")

        health.after(1, polls=0)
        assert (ask("/healthz"), ask("/readyz")) == ((200, None), (503, "the worker is starting"))
        health.phase = "reading"
        assert (ask("/readyz")[0], ask("/other")[0]) == (200, 404)
        health.phase = "leaving"
        assert ask("/readyz") == (503, "the worker is leaving")
        health.now += 301
        assert ask("/healthz") == (503, "the event loop has not turned for 301 s")
    assert is_free(port)


def test_workers_share_a_range_of_ports_but_not_one_port():
    port = Ports().choose()
    some = range(port, min(port + 50, 65536))
    with monitor("127.0.0.1", some, Watched()) as first:
        with monitor("127.0.0.1", some, Watched()) as second:
            assert first != second
        one = range(first, first + 1)
        with pytest.raises(HabitusError, match="in use"), monitor("127.0.0.1", one, Watched()):
            pass


@pytest.mark.parametrize("ports", ["0", "65536", "9-1", "1-", "a", "1-2-3", "-5"])
def test_a_bad_port_is_named(ports, monkeypatch):
    monkeypatch.setenv("HABITUS_WORKER_PORT", ports)
    with pytest.raises(HabitusError, match="HABITUS_WORKER_PORT: is a port"):
        from_environment(Settings)


async def test_a_probe_does_not_wait_for_a_question_that_is_slow_to_cancel():
    thawed = asyncio.Event()

    async def frozen():
        try:
            await thawed.wait()
        finally:
            await thawed.wait()

    with pytest.raises(Unavailable, match="no answer"):
        await within(0.01, frozen())
    thawed.set()


_FAILING = """
import asyncio, logging, threading, warnings, structlog
from habitus.cli.diagnostics import log_to_stderr
from habitus.schemas.errors import Unavailable
log_to_stderr("debug")
DATA = "priv" + "ate"
def fail(value):
    try:
        int(value)
    except ValueError as error:
        logging.getLogger("faust").error("Crashed reason=%r", error, exc_info=True)
        raise Unavailable("Postgres: away") from error
async def failing(value):
    int(value)
async def main():
    asyncio.create_task(failing(DATA))
    asyncio.get_running_loop().call_soon(int, DATA)
    await asyncio.sleep(0.01)
asyncio.run(main())
logging.getLogger("aiokafka").debug("record %s", DATA)
warnings.warn("old")
thread = threading.Thread(target=int, args=[DATA])
thread.start(), thread.join()
fail(DATA)
"""


def test_whatever_fails_is_logged_as_json_and_without_the_value_at_fault():
    logged = subprocess.run([sys.executable, "-c", _FAILING], capture_output=True, text=True).stderr
    lines = [json.loads(line) for line in logged.splitlines()]
    loggers = ["asyncio", "asyncio", "py.warnings", "habitus", "faust", "habitus"]
    assert [line["logger"] for line in lines] == loggers
    assert "private" not in logged
    assert re.search(
        r"in fail.*ValueError.*Unavailable: Postgres: away", lines[-1]["exception"], re.S
    )


def test_every_alert_has_a_test_and_an_entry_in_the_runbook():
    folder = ROOT / "deploy" / "monitoring"
    (group,) = yaml.safe_load((folder / "alerts.yaml").read_text())["groups"]
    alerts = {rule["alert"] for rule in group["rules"]}
    cases = yaml.safe_load((folder / "alerts.test.yaml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert alerts == {check["alertname"] for check in checks if "exp_alerts" in check}
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    assert alerts == set(re.findall(r"^### (Habitus\w+)", runbook, re.M))


def test_the_manifests_set_only_settings_that_exist():
    files = [*(ROOT / "deploy" / "kubernetes").iterdir(), ROOT / "docker-compose.yml"]
    named = {name for file in files for name in re.findall(r"HABITUS_(\w+)", file.read_text())}
    assert {name.lower() for name in named} <= {
        *Settings.model_fields,
        *AccessSettings.model_fields,
    }
