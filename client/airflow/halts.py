"""Halting a DAG run from one of its tasks.

A task that is halted leaves an XCom, by which later tasks and the scheduler know why it failed.
"""

from collections.abc import Iterator

from airflow.sdk import TriggerRule
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import SkipDownstreamTasks
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from habitus.client.errors import Halted, Stopped

KEY = "habitus_halt"
_NOT_BEGUN = (None, "scheduled", "queued", "up_for_retry", "up_for_reschedule")
# Their tasks are written to clean up after a failure, or to tell somebody.
_AFTER_FAILURES = (
    TriggerRule.ALL_DONE,
    TriggerRule.ALL_DONE_MIN_ONE_SUCCESS,
    TriggerRule.ALL_FAILED,
    TriggerRule.ONE_DONE,
    TriggerRule.ONE_FAILED,
)


class RunWasStopped(Halted):
    """In another of its tasks."""


def failure_for(ti: RuntimeTaskInstance, halt: Halted, uow_id: str) -> AirflowFailException:
    stops = uow_id if isinstance(halt, Stopped) else None
    ti.xcom_push(KEY, {"reason": str(halt), "stops": stops})
    return AirflowFailException(f"{type(halt).__name__}: {halt}")


def check_not_stopped(ti: RuntimeTaskInstance, uow_id: str) -> None:
    """Clearing the task that was stopped lifts this."""
    if ti.task.is_teardown or ti.task.trigger_rule in _AFTER_FAILURES:
        return
    if not ti.get_ti_count(ti.dag_id, run_ids=[ti.run_id], states=["failed"]):
        return
    failed = sorted({task_id for task_id, _, state in _instances(ti) if state == "failed"})
    for mark in ti.xcom_pull(failed, key=KEY) if failed else ():
        if isinstance(mark, dict) and mark.get("stops") == uow_id:
            raise RunWasStopped(mark["reason"])


def skip_the_rest(ti: RuntimeTaskInstance) -> None:
    tasks = ti.task.dag.task_dict
    rest: list[str | tuple[str, int]] = [
        (task_id, index)
        for task_id, index, state in _instances(ti)
        if state in _NOT_BEGUN and not tasks[task_id].is_teardown
    ]
    if rest:
        task_runner.SUPERVISOR_COMMS.send(SkipDownstreamTasks(tasks=rest))


def _instances(ti: RuntimeTaskInstance) -> Iterator[tuple[str, int, str | None]]:
    """The run's, each with its map index and its state."""
    tasks = ti.task.dag.task_dict
    for name, state in (
        ti.get_task_states(ti.dag_id, run_ids=[ti.run_id]).get(ti.run_id, {}).items()
    ):
        task_id, _, index = name.rpartition("_")
        if name in tasks:
            yield name, -1, state
        elif task_id in tasks and index.isdecimal():
            yield task_id, int(index), state
