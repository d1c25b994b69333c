import json

import pytest

from habitus.memory.uows import UOWS
from tests.support.clients import (
    check_example_learns,
    check_example_without_habitus,
    retry,
    rule,
    run_python,
)
from tests.support.engines import prefect_server
from tests.support.locked import Locked


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("prefect")) as variables:
        yield variables | {"PREFECT_LOGGING_TO_API_ENABLED": "false"}


@pytest.fixture(scope="module")
def locked(locked_file):
    return Locked(locked_file)


@pytest.fixture(scope="module")
def scenes(server, locked):
    where = {"LOCKED_URL": locked.deployment.api_url, "LOCKED_KEY": locked.key}
    return json.loads(run_python("-m", "tests.support.prefect_scenes", **server, **where).stdout)


def test_an_engines_key_reaches_all_and_a_wrong_one_is_an_outage(scenes, locked):
    assert scenes["an engine's key"] == ["Completed", 2, 0, ""]
    state, calls, refused, logged = scenes["a wrong key"]
    assert (state, calls, refused) == ("Failed", 1, 0) and "HTTP 401" in logged
    locked.check_it_heard()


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


def test_decorated_tasks_keep_their_own_results_and_their_retries_add_up_too(scenes):
    assert scenes["no adapter"] == [6, 9, "Failed", 1 + 2 + 2]


def test_prefect_does_not_retry_a_rejected_task(scenes):
    state, _, calls = scenes["rejected"]["outcome"]
    assert (state, calls, scenes["rejected"]["verdicts"]) == ("Failed", 0, ["ask", "reject"])
    assert scenes["rejected"]["endings"] == ["CANCELLED"]


def test_tasks_are_decided_in_the_client(scenes):
    assert scenes["decided in the client"] == ["Failed", ["proceed", "proceed", "stop"], []]


def test_skip_remaining_completes_the_flow(scenes):
    assert scenes["skip remaining"]["outcome"] == ["Completed", "None", 0]
    assert scenes["skip remaining"]["endings"] == ["COMPLETED"]


def test_async_tasks_and_flows_keep_their_parameters(scenes):
    assert scenes["async"] == ["hello ada: done", {"to": "ada", "subject": "hello"}]


def test_a_task_can_be_pickled_for_another_process(scenes):
    assert scenes["pickled"] == 42


def outcome(state, result, ending, ran=(), **more):
    return {"state": state, "result": result, "ran": list(ran), "endings": [ending], **more}


def stopped(*ran, **more):
    return outcome("Failed", "Stopped", "CANCELLED", ran, **more)


def skipped(result=None, *ran):
    return outcome("Completed", result, "COMPLETED", ran)


def rejected(result="Rejected"):
    return outcome("Failed", result, "CANCELLED", asked=1)


def each(expected):
    return pytest.mark.parametrize(("scene", "expected"), expected.items(), ids=list(expected))


@each(
    {
        "stop in a map that is waited for": stopped("check 1"),
        "stop in the last task": stopped(),
        "stop that is swallowed": stopped(),
        "stop in async code": stopped(),
        "stop while another task waits": stopped(),
        "stop in a flow with retries": stopped("flow"),
        "stop in a plain flow with retries": stopped("post_ship", endings=[]),
        "stop before a subflow": stopped(endings=["CANCELLED"] * 2),
        "stop of a decorated step": stopped("check", endings=["CANCELLED"] * 2),
    }
)
def test_no_task_runs_after_a_stop_and_the_flow_fails_with_it(scenes, scene, expected):
    assert scenes[scene] == expected


def test_a_subflow_that_is_stopped_leaves_its_caller_the_choice(scenes):
    assert scenes["stop in a subflow"] == {
        "state": "Completed",
        "result": ["Failed", "Completed"],
        "ran": ["check 3"],
        "endings": ["CANCELLED", "COMPLETED", "COMPLETED"],
    }


def test_hooks_may_still_undo_a_stopped_runs_work(scenes):
    ran = "bank_pay", "bank_refund", "pager_call"
    assert scenes["stop with hooks that clean up"] == stopped(*ran)


def test_a_run_that_is_started_again_by_hand_is_a_new_unit_of_work(scenes):
    endings = {"endings": ["CANCELLED", "COMPLETED"], "uows": 2}
    assert scenes["started again by hand"] == skipped(30, "check 3") | endings


@each(
    {
        "skip in a returned map": skipped([10, None, None], "check 1"),
        "skip in a returned future": skipped(),
        "skip in a returned state": skipped(),
        "skip before a returned future": skipped(),
        "skip before a result": skipped(),
        "skip that is waited for": skipped(),
        "skip beside a failure": outcome("Failed", ["Busy", "SkipRemaining"], "FAILED"),
    }
)
def test_skip_remaining_completes_a_flow_in_which_nothing_failed(scenes, scene, expected):
    assert scenes[scene] == expected


@each(
    {
        "rejected under new options": rejected(),
        "renamed to a described task": rejected(),
        "rejected in a flow with retries": rejected(),
        "rejected in a returned future": rejected(["NotReady"]),
        "rejected inside a plain task": rejected(),
        "rejected and handled": outcome("Completed", "done", "COMPLETED", asked=1),
        "adapted twice": outcome("Completed", None, "COMPLETED", ["bank_pay"], asked=1),
    }
)
def test_a_person_is_asked_once(scenes, scene, expected):
    assert scenes[scene] == expected


def test_the_ending_is_reported_whatever_hooks_are_set_later(scenes):
    found = scenes["hooks under new options"]
    assert found["ran"] == ["failure", "completion", "later", "last crash"]
    assert found["endings"] == ["FAILED", "COMPLETED", "FAILED"]


def test_halts_and_writes_are_seen_across_processes(live, server, tmp_path):
    user, log = "prefect-processes", tmp_path / "log"
    for number, action in ((2, "stop"), (3, "skip_remaining")):
        when = {"field": "number", "operator": "==", "value": number}
        halt = rule("conditional_skip", "stock_check", action, data_pattern=when)
        live.send("rule-saved", user_id=user, rule=halt)
    live.send("rule-saved", user_id=user, rule=retry(backoff_ms=1))
    done = run_python(
        "-m",
        "tests.support.prefect_processes",
        log,
        HABITUS_API_URL=live.deployment.api_url,
        HABITUS_TENANT=live.tenant,
        HABITUS_DEADLINE_SECONDS="30",
        **server,
    )
    assert json.loads(done.stdout) == [["Failed", "Stopped"], ["Completed", [10, None, None]]]
    assert log.read_text().splitlines() == ["pay", "check 1"]
    live.send("cache-invalidated", user_id=user, name="anything")  # all before it is applied
    uows = live.read(lambda reader: reader.rows(UOWS, owner=user))
    assert sorted(uow.status for _, uow in uows) == ["CANCELLED", "COMPLETED"]


@each(
    {
        "returns Failed": ("Failed", "Failed"),
        "returns a named failure": ("OutOfStock", "OutOfStock"),
        "returns an exception's state": ("Failed", "503"),
        "returns states": ("Failed", "503"),
        "returns Crashed": ("Crashed", "Crashed"),
        "returns Cancelled": ("Cancelled", "CANCELLED"),
        "returns Paused": ("Paused", "step-abandoned"),
        "times out": ("TimedOut", "TIMEOUT"),
        "times out in a thread": ("TimedOut", "TIMEOUT"),
        "times out in async code": ("TimedOut", "TIMEOUT"),
    }
)
def test_a_tasks_ending_is_reported_as_what_it_is_and_frees_its_slot(scenes, scene, expected):
    state, report = expected
    assert scenes[scene] == [state, [report, "step-completed"], False]


def test_a_rule_retries_a_returned_failure(scenes):
    assert scenes["a failed state is retried"] == "done"


def test_rules_see_a_returned_states_data_and_no_cache_changes_its_type(scenes):
    assert scenes["rules see a state's data"] == [[{"left": 3}, "State"], 0]


def test_prefects_control_flow_is_no_failure(scenes):
    assert scenes["is paused"] == [["step-abandoned"], []]
    assert scenes["is aborted"] == [["step-abandoned"], ["CANCELLED"]]
    assert scenes["a flow returns Cancelled"] == ["Cancelled", ["CANCELLED"]]


def test_a_task_outside_any_flow_ends_its_own_unit_of_work(scenes):
    assert scenes["a task outside any flow"] == ["Failed", "done", ["FAILED", "COMPLETED"]]


def test_methods_and_decorated_functions_are_called_as_prefect_calls_them(scenes):
    assert scenes["methods and decorators"] == [21, 8, "log_name"]


def test_generators_are_refused(scenes):
    assert scenes["generators"] == ["rows is a generator, and a step must return its result"] * 2


@pytest.mark.parametrize("scene", ["Prefect's key by code", "Prefect's key by source"])
def test_prefect_tells_adapted_tasks_apart_by_their_own_code(scenes, scene):
    assert scenes[scene] == [True, True]


@pytest.mark.parametrize("scene", ["a default is not cached", "a fallback's result is not cached"])
def test_a_stand_in_is_stored_but_not_as_the_tasks_own_result(scenes, scene):
    assert scenes[scene] == ["guess", "guess", "done", "Cached"]


def test_prefects_cache_keeps_a_fallbacks_write_from_being_made_again(scenes):
    assert scenes["a fallback's write is cached"] == [1, 1]


def test_tasks_of_one_name_share_no_cache_and_no_fallback(scenes):
    results = ["ada's orders", "bob's orders", "ada's orders", "ada's invoices", "bob's invoices"]
    assert scenes["tasks of one name"] == [results, 1]


def test_a_rollback_undoes_only_what_was_done_and_is_no_failure(scenes):
    ran = ["stock_reserve", "release"]
    assert scenes["a skipped task is not rolled back"] == [ran, ["step-completed"]]


def test_a_retry_that_succeeds_is_committed(scenes):
    ran = ["stock_reserve", "release", "stock_reserve", "commit"]
    assert scenes["a retry commits"] == outcome("Completed", "done", "COMPLETED", ran)


@each(
    {
        "retries of a flow": 1 + 2 + 2,
        "retries of a subflow's parent": 1 + 2 + 2,
        "retries of a task around it": 1 + 2 + 2,
        "retries of a plain task around it": 1 + 2 + 2,
        "retries of a task inside it": 1 + 2 + 2,
        "retries around a decorated step": 1 + 2 + 2,
        "retries of a plain task inside it": 1 + 2,
    }
)
def test_nested_retries_do_not_multiply(scenes, scene, expected):
    assert scenes[scene] == expected


def test_in_a_flows_retry_a_rule_still_retries_a_task_that_had_not_failed(scenes):
    assert scenes["a flow's retry meets a new failure"] == "Completed"


def test_a_write_gets_prefects_retries_alone_and_each_needs_its_approval(scenes):
    assert scenes["a write"] == ["Busy", 3, 0]
    assert scenes["an approved write"] == ["Busy", 3, 3]
    assert scenes["a write inside a task"] == ["bank_pay"]
    assert scenes["a write that is turned away"] == "done"


def test_a_task_never_waits_for_its_callers_slot(scenes):
    assert scenes["a task inside a task under a limit"] == [1, 2, 3]


def test_a_rules_delay_does_not_use_up_a_timeout(scenes):
    assert scenes["a delay beyond the flow's timeout"] == [1, []]
    assert scenes["a delay that would use up a timeout"] == ["done", []]


@pytest.mark.parametrize("where", ["", " in a thread", " in async code"])
def test_a_held_task_loses_neither_its_timeout_nor_its_approval(scenes, where):
    assert scenes[f"held past its timeout{where}"] == outcome(
        "Completed", None, "COMPLETED", ["run 1"], asked=1, reports=["step-completed"]
    )


@each({"under a guard past its timeout": 1, "under a guard with a retry of Prefect's": 2})
def test_a_guarded_task_runs_once_for_each_approval_of_the_guards_people(scenes, scene, expected):
    before = [f"calls: {calls}" for calls in range(expected)]
    more = {"asked": 0, "shown": [{"amount": 20}] * expected, "calls": expected}
    assert scenes[scene] == outcome("Completed", "done", "COMPLETED", before, **more)


def test_a_task_that_ran_before_any_rule_was_known_is_on_record(scenes):
    assert scenes["past a guard that is not known"] == [["bank_pay 20"], ["bypassed"]]


@pytest.mark.parametrize("scene", ["an outage", "an outage under a timeout"])
def test_a_protected_task_with_no_retries_outlasts_an_outage(scenes, scene):
    assert scenes[scene] == outcome("Completed", "done", "COMPLETED") | {"probed often": True}


def test_a_moment_is_waited_for_in_full_or_given_back(scenes):
    assert scenes["a moment beyond the task's timeout"] == outcome(
        "Completed", None, "COMPLETED", ["mail_send"], slept=1000, reports=["step-completed"]
    )
    assert scenes["a moment beyond the flow's timeout"] == outcome(
        "Failed", "Unanswered", "CANCELLED", slept=0, reports=["step-abandoned"]
    )


def test_a_flow_is_told_what_earlier_runs_did(scenes):
    assert scenes["guided"] == [[], ["mail_send"], {"size": "large"}, None]
