import json
from itertools import permutations

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.learning.timeline import Timeline

START = {
    "workflowType": {"name": "Refund"},
    "identity": "4711@web-1@",
    "originalExecutionRunId": "run-1",
}


def history(*events, start=START):
    return {
        "events": [
            {
                "eventId": str(number),
                "eventTime": f"2025-01-01T00:00:{number:02}.123456789Z",
                "eventType": kind[0].upper() + kind[1:],
                f"{kind}EventAttributes": attributes,
            }
            for number, (kind, attributes) in enumerate(
                [("workflowExecutionStarted", start), *events], 1
            )
        ]
    }


def scheduled(name):
    return "activityTaskScheduled", {"activityType": {"name": name}}


def story(log):
    return [
        (
            event["type"],
            event.get("step", {}).get("id"),
            event.get("attempt"),
            event.get("error") or event.get("status"),
        )
        for event in Timeline(log).events("default")
    ]


def test_a_retry_is_told_from_the_attempt_and_the_last_failure(read):
    failure = {"message": "slow down", "applicationFailureInfo": {"type": "429"}}
    run = history(
        scheduled("Charge"),
        scheduled("Mail"),
        ("activityTaskStarted", {"scheduledEventId": "2", "attempt": 3, "lastFailure": failure}),
        ("activityTaskCompleted", {"scheduledEventId": "2"}),
        (
            "activityTaskTimedOut",
            {"scheduledEventId": 3, "failure": {"timeoutFailureInfo": {"timeoutType": 1}}},
        ),
        ("workflowExecutionFailed", {}),
    )
    assert story(read(json.dumps(run))) == [
        ("step-started", "Charge", 1, None),
        ("step-started", "Mail", 1, None),
        ("step-failed", "Charge", 2, {"code": "429", "message": "slow down"}),
        ("step-started", "Charge", 3, None),
        ("step-completed", "Charge", 3, None),
        ("step-failed", "Mail", 1, {"code": "timeout"}),
        ("uow-completed", None, None, "FAILED"),
    ]


def test_a_child_workflow_is_a_step_and_an_open_run_has_no_ending(read):
    run = history(
        ("startChildWorkflowExecutionInitiated", {"workflowType": {"name": "Audit"}}),
        ("childWorkflowExecutionCompleted", {"initiatedEventId": "2"}),
    )
    assert story(read(json.dumps(run))) == [
        ("step-started", "Audit", 1, None),
        ("step-completed", "Audit", 1, None),
    ]


def test_the_starters_host_is_the_actor_and_the_workflow_type_the_role(read):
    (step,) = read(json.dumps(history(scheduled("Charge")))).steps
    assert (step.case, step.actor, step.role) == ("run-1", "web-1", "Refund")


def test_a_file_may_hold_several_runs_and_a_repeat_counts_once(read):
    runs = [
        history(scheduled("Charge"), start=START | {"originalExecutionRunId": id}) for id in "aba"
    ]
    assert [step.case for step in read(json.dumps(runs)).steps] == ["a", "b"]


def test_a_history_that_lacks_its_beginning_is_refused(read):
    with pytest.raises(HabitusError, match="does not begin with WorkflowExecutionStarted"):
        read(json.dumps(history(scheduled("Charge"))["events"][1:]))


FAILED, COMPLETED = ("workflowExecutionFailed", {}), ("workflowExecutionCompleted", {})


def reset(base, new):
    return "workflowTaskFailed", {"cause": "ResetWorkflow", "baseRunId": base, "newRunId": new}


def statuses(log):
    return {case: ending.status for case, ending in log.endings.items()}


def test_a_run_and_each_of_its_resets_count_once_in_any_order(read):
    once = scheduled("Check"), reset("run-1", "run-2")
    runs = [
        history(scheduled("Check"), FAILED),
        history(*once, scheduled("Pay"), FAILED),
        history(*once, scheduled("Pay"), FAILED),
        history(*once, reset("run-2", "run-3"), scheduled("Pay"), COMPLETED),
    ]
    for order in permutations(runs):
        log = read(json.dumps(order))
        assert statuses(log) == {"run-1": "FAILED", "run-2": "FAILED", "run-3": "COMPLETED"}
        assert log.notes == {"repeats of a workflow run, which were left out": 1}


def test_an_export_of_a_finished_run_replaces_one_made_while_it_ran(read):
    runs = history(scheduled("Check")), history(scheduled("Check"), scheduled("Pay"), COMPLETED)
    for order in permutations(runs):
        log = read(json.dumps(order))
        assert (statuses(log), len(log.steps)) == ({"run-1": "COMPLETED"}, 2)


def test_runs_that_share_the_name_of_a_case_are_no_repeats(read):
    start = START | {"workflowId": "refund"}
    runs = (
        history(scheduled("Pay"), FAILED, start=start),
        history(scheduled("Pay"), COMPLETED, start=start | {"originalExecutionRunId": "run-2"}),
    )
    for order in permutations(runs):
        log = read(json.dumps(order), case="workflowId")
        assert statuses(log) == {"refund": "FAILED", "refund#run-2": "COMPLETED"}


def test_a_run_that_was_continued_because_it_failed_has_failed(read):
    continued = "workflowExecutionContinuedAsNew", {"failure": {"message": "down"}}
    assert statuses(read(json.dumps(history(continued)))) == {"run-1": "FAILED"}


def test_calls_that_are_not_read_are_named(read):
    local = "markerRecorded", {"markerName": "core_local_activity"}
    assert read(json.dumps(history(local, ("nexusOperationScheduled", {})))).skipped == {
        "that start no activity or child workflow": 1,
        "with a local activity, which is not read": 1,
        "with a Nexus operation, which is not read": 1,
    }
