"""A tenant's workflows and their guidance, over HTTP and from the command."""

import json

from tests.support.audits import claims, post
from tests.support.deployment import eventually


def guidance(live, **params):
    return live.http.get("/v1/guidance", params=params).json()


def test_a_workflow_has_its_map_conditions_and_accuracy_until_runs_are_taken_out(live, command):
    *runs, tick = claims(live.tenant, runs=120)  # enough to be counted in another process
    post(live.http, runs)
    post(live.http, [tick])
    eventually(lambda: guidance(live, agent_id="claims")["conditions"], seconds=20)
    found = guidance(live, agent_id="claims")
    whole = found["process_map"]
    assert (whole["runs"], whole["completed"], whole["failed"]) == (120, 80, 40)
    assert [(one["name"], one["runs"], one["failure_rate"]) for one in whole["steps"]] == [
        ("file", 120, 0.333),
        ("pay", 80, 0),
        ("audit", 40, 1),
    ]
    assert {"outcome": "failed"} in [one["then"] for one in found["conditions"]]
    accuracy = found["accuracy"]
    assert accuracy["scored"] == 36 and accuracy["hits"] > accuracy["baseline_hits"]
    [listed] = live.http.get("/v1/workflows").json()["items"]
    assert listed["first_condition"] == found["conditions"][0]["text"]

    arguments = live.deployment, "guidance", "--tenant", live.tenant
    assert json.loads(command(*arguments, "claims", "--json").out) == found
    assert json.loads(command(*arguments, "--json").out) == [listed]
    text = command(*arguments, "claims").out
    assert "120 runs: 80 completed, 40 failed." in text and listed["first_condition"] in text
    assert "no run of the workflow clams" in command(*arguments, "clams", status=2).err

    live.send("result-flagged", id="flag", user_id="u0", uow_id="claim-0", reason="wrong")
    eventually(lambda: guidance(live, agent_id="claims")["process_map"]["failed"] == 39)


def test_any_agent_id_or_none_can_be_listed_and_asked_for(live, command):
    assert live.http.get("/v1/guidance").status_code == 404
    names = [None, "..", "a/b?c=%2F#d &+", "\x1b[2Jé", "z" * 255]
    for number, name in enumerate(names):
        live.started(f"step {number}\x07", uow_id=f"run-{number}", agent_id=name)
        live.end(f"run-{number}", agent_id=name)
    for number, name in enumerate(names):
        found = guidance(live, **{"agent_id": name} if name else {})
        assert found["agent_id"] == name and found["accuracy"]["rate"] is None
        assert [one["name"] for one in found["process_map"]["steps"]] == [f"step {number}\x07"]
    page = live.http.get("/v1/workflows?limit=3&offset=1").json()
    assert [one["agent_id"] for one in page["items"]] == sorted(names[1:])[:3]
    assert page["next_offset"] == 4
    for name, status in (("\x00", 400), ("z" * 256, 422)):
        assert live.http.get("/v1/guidance", params={"agent_id": name}).status_code == status

    arguments = live.deployment, "guidance", "--tenant", live.tenant
    text = command(*arguments).out + command(*arguments, "").out
    assert "step 0" in text and "[2Jé" in text and not {"\x1b", "\x07"} & set(text)
