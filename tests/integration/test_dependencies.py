"""What an operator sees of dependencies: routes, commands and metrics."""

import json
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from habitus.service import dependency_metrics
from tests.support.outages import step_of, trouble


def series(http, tenant):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {
        (one.name.removeprefix("habitus_dependency_"), one.labels["plugin"]): (
            one.labels.get("state", one.value)
        )
        for family in families
        for one in family.samples
        if one.labels.get("tenant") == tenant and (one.value or "state" not in one.labels)
    }


def test_an_outage_is_listed_with_its_history_and_its_metrics(live):
    trouble(live, "a-busy-one", "429")
    trouble(live, "crm", held=4, retry_after_ms=600_000)
    down, busy = live.http.get("/v1/dependencies").json()["items"]
    assert [down[name] for name in ("plugin", "state", "held", "errors")] == ["crm", "down", 4, 10]
    assert down["next_probe_at"] == down["retry_after"] > down["since"]
    assert (busy["state"], busy["throttled"], busy["error_rate"]) == ("throttled", 10, 1)
    assert live.http.get("/v1/dependencies?limit=1&offset=1").json()["items"] == [busy]

    shown = live.http.get("/v1/dependencies/crm").json()
    assert shown["dependency"] == down and sum(one["errors"] for one in shown["history"]) == 10
    (last,) = live.http.get("/v1/dependencies/crm?minutes=1").json()["history"]
    assert (last["state"], last["held"], last["calls"]) == ("down", 4, 0)

    expected = {
        ("state", "crm"): "down",
        ("held_steps", "crm"): 4,
        ("error_ratio", "crm"): 1,
        ("state", "a-busy-one"): "throttled",
        ("pace", "a-busy-one"): busy["pace"],
        ("learned_pace", "a-busy-one"): busy["learned_pace"],
    }
    found = series(live.http, live.tenant)
    assert expected.items() <= found.items() and ("pace", "crm") not in found
    assert live.http.get("/v1/dependencies", headers={"X-Tenant": "other"}).json()["items"] == []


@pytest.mark.parametrize("plugin", ["a/b/pause", '%2F ?#"\\\n<é>', "x" * 200], ids=lambda p: p[:4])
def test_a_plugin_of_any_name_is_paused_resumed_and_audited(live, plugin):
    path = f"/v1/dependencies/{quote(plugin, safe='')}"
    assert live.http.get(path).status_code == 404
    assert live.http.post(f"{path}/pause").json()["state"] == "paused"
    assert live.started(step_of(plugin)).verdict == "wait"
    shown = live.http.get(path).json()["dependency"]
    assert (shown["plugin"], shown["held"]) == (plugin, 1)
    ((_, label),) = {key for key in series(live.http, live.tenant) if key[0] == "state"}
    assert label[:96] == plugin[:96] and len(label) <= 128

    resumed = live.http.post(f"{path}/resume").json()
    assert (resumed["state"], resumed["held"]) == ("healthy", 0)
    commands = live.http.get("/v1/commands").json()["items"]
    assert [command["verdict"] for command in commands] == ["proceed", "wait"]
    trail = live.http.get("/v1/audit").json()["items"]
    assert [(one["action"], one["target"], one["user_id"]) for one in trail] == [
        (action, f"plugin={plugin}", None) for action in ("dependency-resumed", "dependency-paused")
    ]


def test_bad_requests_name_their_fault(live):
    for method, path, status, words in (
        ("POST", "gone/resume", 404, "gone has had no protected call"),
        ("POST", f"{'x' * 1025}/pause", 422, "plugin"),
        ("GET", "crm?minutes=1441", 422, "minutes"),
    ):
        answer = live.http.request(method, f"/v1/dependencies/{path}")
        assert answer.status_code == status and words in answer.json()["detail"]
    assert live.http.get("/v1/dependencies").json()["items"] == []


def test_the_commands_list_show_pause_and_resume(live, command):
    def run(*arguments, **options):
        arguments = "dependencies", *arguments, f"--tenant={live.tenant}"
        return command(live.deployment, *arguments, **options)

    assert run().err == "None.\n"
    trouble(live, "crm", held=3, retry_after_ms=600_000)
    paused = run("pause", "er\x1b[2Jp")
    assert "paused" in paused.out and "\x1b" not in paused.out and "spelling" in paused.err
    _, first, second = run().out.splitlines()
    assert first.split()[:2] == ["crm", "down"] and "paused" in second
    assert "100% of 10" in first and "next probe from" in first and "Retry-After" in first
    assert (
        json.loads(run("list", "--json").out) == live.http.get("/v1/dependencies").json()["items"]
    )
    assert run("show", "crm").out.splitlines()[-1].split()[2:4] == ["down", "3"]
    assert len(json.loads(run("show", "crm", "--minutes=2", "--json").out)["history"]) == 2
    assert json.loads(run("resume", "er\x1b[2Jp", "--json").out)["state"] == "healthy"
    assert "no protected call" in run("show", "gone", status=2).err
    assert "must not be empty" in run("pause", "", status=2).err


def test_the_troubled_have_series_first_and_tenants_take_turns(deployment, monkeypatch):
    if deployment.settings.database is None:
        deployment.start_worker()

    async def scrape(session):
        for tenant, plugin in (("a", "0"), ("a", "1"), ("a", "2"), ("a", "3"), ("b", "9")):
            event = {"tenant": tenant, "user_id": "root", "plugin": plugin}
            await session.backend.publisher.write(event | {"type": "dependency-paused"})
            if plugin == "0":
                await session.backend.publisher.write(event | {"type": "dependency-resumed"})
        return {
            one.name: one.samples for one in await dependency_metrics.dependency_metrics(session)
        }

    monkeypatch.setattr(dependency_metrics, "MOST_EXPORTED", 3)
    found = deployment.connected(scrape)
    exported = [tuple(one.labels.values()) for one in found["habitus_dependency_held_steps"]]
    assert exported == [("a", "1"), ("a", "2"), ("b", "9")]
    assert found["habitus_dependencies_omitted"][0].value == 2
