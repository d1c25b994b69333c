"""Metrics, probes and logs of a real server and worker, in health and with each part away."""

import re
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import orjson
import pytest
from prometheus_client.parser import text_string_to_metric_families

from habitus.engine.publishing import Outgoing
from habitus.local.ports import Ports
from tests.support.deployment import Deployment, eventually
from tests.support.outages import trouble
from tests.support.relay import Relay
from tests.support.story import Events

ROOT = Path(__file__).parents[2]
get = partial(httpx.get, timeout=30, verify=False)  # plain HTTP, and a TLS context is dear to build


class Scrape:
    def __init__(self, url):
        response = get(f"{url}/metrics")
        assert response.status_code == 200, response.text
        self.text, self.families = (
            response.text,
            list(text_string_to_metric_families(response.text)),
        )
        self.samples = [sample for family in self.families for sample in family.samples]

    def values(self, name, **labels):
        return [
            sample.value
            for sample in self.samples
            if sample.name == f"habitus_{name}" and labels.items() <= sample.labels.items()
        ]

    def __call__(self, name, **labels):
        values = self.values(name, **labels)
        return sum(values) if values else None


def probe(url, path):
    try:
        response = get(url + path)
    except httpx.TransportError:
        return None, {}
    return response.status_code, response.json()


def start_worker(watched, **options):
    url = f"http://127.0.0.1:{(port := Ports().choose())}"
    process = watched.deployment.start_worker(
        HABITUS_WORKER_PORT=str(port), HABITUS_LOG_LEVEL="debug", **watched.relayed, **options
    )
    watched.worker, watched.worker_url = process, url


@pytest.fixture(scope="module")
def watched(services, tmp_path_factory):
    with (
        Deployment(services, tmp_path_factory.mktemp("watched")) as deployment,
        Relay(deployment.settings.postgres_url) as postgres,
        Relay(services.redis_url) as redis,
    ):
        relayed = {"HABITUS_POSTGRES_URL": postgres.url, "HABITUS_REDIS_URL": redis.url}
        watched = SimpleNamespace(deployment=deployment, postgres=postgres, redis=redis)
        watched.relayed = relayed
        watched.url = deployment.start_api(**relayed, HABITUS_LOG_LEVEL="debug").url
        assert Scrape(watched.url)("workers") == 0  # before the group exists
        start_worker(watched)
        yield watched


def test_the_server_and_the_worker_count_what_happened_and_name_nobody(watched):
    with watched.deployment.as_new_tenant() as live:
        who = {"user_id": "private-user"}
        live.started("mail.send", data={"note": "private-data"}, **who)
        asked = live.empty(**who)
        live.play(asked.event, False)  # a repeat counts as a record, and not as a verdict
        live.send("step-started", step=7, data="private-data", refusable=True, **who)
        event = Events(live.tenant).started("mail.send", id="quick", **who).event
        assert live.http.post("/v1/decide", json=event).json()["verdict"] == "proceed"
        assert live.http.get("/v1/users/private-user/rules").status_code == 200
        assert live.http.request("PRIVATE", "/private-path").status_code == 404

    eventually(lambda: Scrape(watched.url)("verdicts_total") == 3)
    records = len(watched.deployment.outputs("step-started", "events", "to-users"))
    eventually(lambda: Scrape(watched.url)("records_total", side="user") >= records >= 5)
    server, worker = Scrape(watched.url), Scrape(watched.worker_url)
    for scrape, own in ((server, ""), (worker, "worker_")):
        assert scrape(f"{own}verdicts_total", verdict="proceed") == 2
        assert scrape(f"{own}verdicts_total", verdict="ask") == 1
        assert scrape(f"{own}dead_letters_total", reason="invalid_event") == 1
        assert scrape(f"{own}dead_letters_total") == 1
        assert scrape(f"{own}records_total", side="user") == records
        assert scrape(f"{own}latency_seconds_bucket", side="user", le="60.0") == records
        assert 0 < scrape(f"{own}batch_seconds_sum") < 60
        assert scrape(f"{own}service_up") == 3
        assert "private" not in scrape.text.lower().replace("private_data", "")
        assert live.tenant not in scrape.text
    assert (server("workers"), worker("worker_lanes")) == (1, 6)
    assert server.values("lag_records") == server.values("lag_seconds") == [0] * 6
    assert (server("decide_total"), server("decide_total", path="stream")) == (1, 0)
    assert server("http_requests_total", route="/v1/users/{user_id}/rules", status="200") == 1
    assert server("http_requests_total", method="other", route="none", status="404") == 1


def test_alerts_the_dashboard_and_the_docs_name_what_is_exported(watched):
    before = Scrape(watched.url)("verdicts_total")
    with watched.deployment.as_new_tenant() as live:
        trouble(live, "crm", "429")
    eventually(lambda: Scrape(watched.url)("verdicts_total") == before + 10)
    scrapes = Scrape(watched.url), Scrape(watched.worker_url)
    labels = {sample.name: set(sample.labels) for one in scrapes for sample in one.samples}
    for name in ("alerts.yaml", "dashboard.json"):
        text = (ROOT / "deploy" / "monitoring" / name).read_text()
        named = re.findall(r"\b((?:habitus|process)_\w+)(?:\{(.*?)\})?", text)
        assert len(named) > 10
        for metric, selector in named:
            assert set(re.findall(r"(\w+)[=!]", selector)) <= labels[metric] | {"namespace", "job"}

    exported = {
        family.name + "_total" * (family.type == "counter")
        for family in scrapes[0].families
        if family.name.startswith("habitus_")
    }
    page = (ROOT / "docs" / "monitoring.md").read_text()
    assert exported == set(re.findall(r"`(habitus_(?!worker_)\w+)`", page))


def test_without_redis_both_are_degraded_and_counts_are_kept_for_later(watched):
    before = Scrape(watched.url)("verdicts_total")
    watched.redis.cut()
    for url in (watched.url, watched.worker_url):
        eventually(lambda url=url: probe(url, "/readyz")[1].get("status") == "degraded")
    with watched.deployment.as_new_tenant() as live:
        live.rule("r", "conditional_skip", {"step_pattern": "a"}, "skip")
        assert live.started("a").verdict == "skip"
    away = Scrape(watched.url)
    assert (away("service_up", service="redis"), away("verdicts_total")) == (0, None)
    assert away("outbox_batches", sink="redis") == 1
    assert 0 < away("outbox_age_seconds", sink="redis") < 60

    watched.redis.mend()
    eventually(lambda: Scrape(watched.url)("verdicts_total") == before + 1)
    eventually(lambda: Scrape(watched.url)("outbox_age_seconds") == 0)


def test_without_postgres_both_are_alive_but_not_ready_until_it_is_back(watched):
    watched.postgres.cut()
    event = Outgoing.of(orjson.dumps(Events("later").started("a").event))
    watched.deployment.connected(lambda session: session.backend.publisher.send([event]))
    for url in (watched.url, watched.worker_url):
        eventually(lambda url=url: probe(url, "/readyz")[0] == 503)
        assert "postgres" in probe(url, "/readyz")[1]["detail"]
        assert probe(url, "/healthz")[0] == 200
    eventually(lambda: Scrape(watched.worker_url)("worker_restarts_total", cause="postgres"))
    away = Scrape(watched.url)
    assert (away("service_up", service="postgres"), away("lag_records")) == (0, None)
    assert away("workers") == 1

    watched.postgres.mend()
    for url in (watched.url, watched.worker_url):
        eventually(lambda url=url: probe(url, "/readyz")[0] == 200)
    eventually(lambda: Scrape(watched.url)("lag_records") == 0)


def test_a_fenced_worker_is_counted(watched):
    watched.deployment.sql("UPDATE lanes SET epoch = epoch + 1")
    with watched.deployment.as_new_tenant() as live:
        live.started("a")
    eventually(lambda: Scrape(watched.url)("restarts_total", cause="fenced") == 1)


def test_lag_and_counts_outlast_the_last_worker(watched):
    with watched.deployment.as_new_tenant() as live:
        live.started("a")
        answered = Scrape(watched.worker_url)("worker_verdicts_total")
        watched.worker.terminate()
        assert watched.worker.wait(30) == 0
        time.sleep(1)  # The age must count from the waiting records, not from the last one read.
        story, published = Events(live.tenant), time.time()
        events = [story.started("a", id=f"late-{n}").event for n in range(3)]
        assert live.http.post("/v1/events", json=events).status_code == 202
    watched.deployment.sql("INSERT INTO parked (topic, error, item) VALUES ('t', 'e', '')")
    idle = Scrape(watched.url)
    assert (idle("workers"), idle("lag_records"), idle("parked_outputs")) == (0, 3, 1)
    assert 0 < idle("lag_seconds") < time.time() - published + 0.5
    assert idle("verdicts_total") == answered


def test_a_worker_that_starts_without_postgres_is_alive_and_says_what_it_waits_for(watched):
    watched.worker.terminate()
    watched.postgres.cut()
    start_worker(watched, wait=False)
    eventually(lambda: "postgres" in probe(watched.worker_url, "/readyz")[1].get("detail", ""))
    assert probe(watched.worker_url, "/healthz")[0] == 200
    watched.postgres.mend()
    eventually(lambda: probe(watched.worker_url, "/readyz")[0] == 200)


def test_every_line_of_the_logs_is_json_with_no_data_and_no_password(watched):
    password = httpx.URL(watched.deployment.settings.postgres_url).password
    for process in watched.deployment.processes:
        process.terminate()
        process.wait(30)
        text = process.log.read_text()
        assert text
        for line in text.splitlines():
            assert orjson.loads(line).keys() >= {"event", "level", "logger", "timestamp"}
        assert "private-data" not in text and f":{password}@" not in text
