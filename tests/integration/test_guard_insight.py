"""A proposed guard, by the routes and the commands."""

import json
from urllib.parse import quote

from tests.integration.test_rules_commands import habitus  # noqa: F401
from tests.support.claims import approve_all, ask, claims
from tests.support.deployment import eventually
from tests.support.story import Events

NAMES = {"agent_id": "eu/claims", "step": "pay 100%2F*?#\x1b", "field": "sum.é"}
INSIGHTS = "/v1/users/admin/insights"


def test_a_guard_is_listed_tried_dismissed_and_applied(live, habitus, tmp_path):  # noqa: F811
    def listed(status):
        return live.http.get(INSIGHTS, params={"status": status}).json()["items"]

    def counted():
        live.tick()
        return [one for one in listed("open") if one["metrics"]["backtest"]["approvals"] == 60]

    claims(history := Events(live.tenant), **NAMES)
    live.events, live.now = list(history.events), history.now
    for kind in ("step-started", "decision-made", "uow-completed"):
        batch = [event for event in history.events if event["type"] == kind]
        live.http.post("/v1/events?wait=true", json=batch).raise_for_status()
    (insight,) = eventually(counted)
    path, shown = f"{INSIGHTS}/{quote(insight['id'], safe='')}", habitus("rules", "insights")
    assert insight["id"] in shown and "asked about 18, and people rejected 18" in shown

    (file := tmp_path / "guard.json").write_text(json.dumps(insight["rule"]))
    by_command = json.loads(habitus("backtest", file, "--since", "1h", "--json"))
    by_route = live.http.post("/v1/backtest", json=insight["rule"]).json()
    questions = [report["guards"][0]["questions"] for report in (by_command, by_route)]
    assert questions == [insight["metrics"]["backtest"]["matched"]] * 2

    assert live.http.post(f"{path}/dismiss").status_code == 204
    habitus("rules", "dismiss-insight", insight["id"])
    approve_all(live)
    assert len(listed("dismissed")) == 1 and ask(live, 20_000, **NAMES).verdict == "approve"

    assert insight["rule"]["id"] in habitus("rules", "apply-insight", insight["id"])
    assert live.http.post(f"{path}/apply").json()["version"] == 1
    assert live.http.post(f"{path}/apply".replace("/admin/", "/ada/")).status_code == 404
    eventually(lambda: ask(live, 20_000, **NAMES).verdict == "ask" and listed("applied"))
    assert ask(live, 10_000, **NAMES).verdict == "approve"
