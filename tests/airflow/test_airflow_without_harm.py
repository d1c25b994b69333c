"""With no rule, or with no habitus, a DAG ends as it does with the adapter off."""

import socket

import pytest

from examples.engines.airflow_cluster import until
from tests.airflow.airflow_stage import Fails
from tests.support.clients import stopped_habitus


def steer(stage, vendor, **variables):
    stage.schedule(**variables)
    vendor.expect(stumbles=[Fails(500), "fine"], quits=[Fails(500)], poll=[False, True])
    run = stage.airflow.trigger("steering")
    ending = stage.airflow.outcome(run)
    until(lambda: {"success", "failure"} <= vendor.counts().keys())  # callbacks follow the state
    return run, (ending, stage.tasks(run), vendor.counts(), stage.result(run, "job"))


@pytest.fixture(scope="module")
def bare(shared_stage, habitus, vendor):
    run, outcome = steer(shared_stage, vendor, AIRFLOW__HABITUS__ENABLED="false")
    assert habitus.log(run) == []
    assert outcome[1]["stumbles"] == ("success", 2) and outcome[1]["dawns"] == ("success", 1)
    return outcome


def test_a_closed_port(bare, shared_stage, vendor):
    with stopped_habitus() as url:
        assert steer(shared_stage, vendor, HABITUS_API_URL=url)[1] == bare


def test_a_port_that_never_answers(bare, shared_stage, vendor):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        _, outcome = steer(shared_stage, vendor, HABITUS_API_URL=url, HABITUS_DEADLINE_SECONDS="2")
    assert outcome == bare
    (shared_stage.airflow.home / "habitus-away").unlink()  # which the first to wait has left


def test_control_flow_is_reported_as_what_it_is(bare, shared_stage, habitus, vendor):
    run, outcome = steer(shared_stage, vendor)
    assert outcome == bare
    assert habitus.endings(run) == ["FAILED"]
    steps = habitus.steps(run)
    assert sorted(steps.pop("doubles_run")) == ["completed", "completed", "started", "started"]
    assert steps.pop("dawns_run") in (["started"], ["started", "abandoned"])
    assert steps == {
        "refuses_run": ["started", "AirflowFailException"],
        "skips_run": ["started", "abandoned"],
        "overruns_run": ["started", "TIMEOUT"],
        "exits_run": ["started", "abandoned"],
        "chooses_run": ["started", "completed"],
        "polls_run": ["started", "abandoned", "started", "completed"],
        "stumbles_run": ["started", "500", "started", "completed"],
        "quits_run": ["started", "500"],
        "spark_job": ["started", "completed"],
    }
    starts = [one["step"] for one in habitus.log(run) if one["type"] == "step-started"]
    assert len({step["id"] for step in starts if step["plugin"] == "doubles"}) == 2
    assert {step["plugin"] for step in starts if step.get("effect") == "read"} == {"polls", "dawns"}
