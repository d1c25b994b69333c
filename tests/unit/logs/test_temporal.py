import json

import pytest

from habitus.cli.learning.timeline import Timeline
from habitus.schemas.errors import HabitusError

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
