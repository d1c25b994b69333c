import json

import pytest

from tests.support.clients import check_example_learns, check_example_without_habitus, run_python
from tests.support.engines import prefect_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("prefect")) as variables:
        yield variables


@pytest.fixture(scope="module")
def scenes(server):
    return json.loads(run_python("-m", "tests.support.prefect_scenes", **server).stdout)


def test_the_example_learns_to_recover(live, server):
    check_example_learns("prefect_flow", live, "prefect-example", **server)


def test_the_example_runs_with_habitus_stopped(server):
    check_example_without_habitus("prefect_flow", **server)


def test_with_habitus_away_prefects_own_retries_and_condition_apply(scenes):
    assert scenes["own retries"] == [["Completed", "'done'", 2]] * 2
    assert scenes["own condition"] == [["Failed", "Busy()", 1]] * 2


def test_the_retries_of_the_two_add_up_and_do_not_multiply(scenes):
    assert scenes["both retry"]["outcome"] == ["Failed", "Busy()", 1 + 2 + 1]
    assert scenes["both retry"]["endings"] == ["FAILED"]


def test_prefect_does_not_retry_a_rejected_task(scenes):
    state, _, calls = scenes["rejected"]["outcome"]
    assert (state, calls, scenes["rejected"]["verdicts"]) == ("Failed", 0, ["ask", "reject"])
    assert scenes["rejected"]["endings"] == ["CANCELLED"]


def test_skip_remaining_completes_the_flow(scenes):
    assert scenes["skip remaining"]["outcome"] == ["Completed", "None", 0]
    assert scenes["skip remaining"]["endings"] == ["COMPLETED"]


def test_async_tasks_and_flows_keep_their_parameters(scenes):
    assert scenes["async"] == ["hello ada: done", {"to": "ada", "subject": "hello"}]


def test_a_task_can_be_pickled_for_another_process(scenes):
    assert scenes["pickled"] == 42
