"""The listener: of tasks in their own processes, and of DAG runs wherever they are ended."""

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow._shared.listeners.listener import ListenerManager
from airflow.listeners import hookimpl
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

# The last three are loaded now so that no task does that, in each fork and within its deadline.
from habitus.client import deciding, http_transport, runtime  # noqa: F401
from habitus.client.airflow import options, runner
from habitus.client.airflow.runs import run_of
from habitus.client.runs import Status

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun

    from habitus.client.airflow.orphans import Orphans

_client = cache(options.new_client)  # it keeps the endings through an outage
_orphans: "list[Orphans]" = []


def allow_endings_in_triggers() -> None:
    """With any listener, Airflow refuses a DAG that has `end_from_trigger`. This one copes."""

    def has_others(manager: ListenerManager) -> bool:
        return bool(manager.pm.get_plugins() - {sys.modules[__name__]})

    setattr(ListenerManager, "has_listeners", property(has_others))  # noqa: B010


@hookimpl
def on_task_instance_running(task_instance: RuntimeTaskInstance) -> None:
    if options.covers(task_instance.dag_id):
        runner.govern(task_instance)


@hookimpl
def on_dag_run_success(dag_run: "DagRun") -> None:
    _end(dag_run, "COMPLETED")


@hookimpl
def on_dag_run_failed(dag_run: "DagRun", msg: str) -> None:
    from habitus.client.airflow.database import was_halted

    is_cancelled = "manually" in msg or (msg == "task_failure" and was_halted(dag_run))
    _end(dag_run, "CANCELLED" if is_cancelled else "FAILED")


@hookimpl
def on_starting(component: Any) -> None:
    if _is_the_scheduler(component):
        from habitus.client.airflow.orphans import Orphans

        _orphans.append(Orphans(_client()))


@hookimpl
def before_stopping(component: Any) -> None:
    if _is_the_scheduler(component) and _orphans:
        _orphans.pop().stop()
        _client().close()


def _is_the_scheduler(component: Any) -> bool:
    return getattr(component, "job_type", None) == "SchedulerJob"


def _end(dag_run: "DagRun", status: Status) -> None:
    """It never waits for habitus."""
    if dag_run.start_date is not None and options.covers(dag_run.dag_id):
        run_of(_client(), dag_run).end(status)
