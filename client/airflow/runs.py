"""A DAG run as a unit of work, which a task's process and the scheduler must name alike."""

from contextvars import ContextVar
from datetime import UTC
from typing import Any

from habitus.client.airflow import options
from habitus.client.client import Habitus
from habitus.client.runs import Run
from habitus.client.steps import Scope

open_run: ContextVar[Run | None] = ContextVar("habitus_dag_run", default=None)


def current_run() -> Run | None:
    """In a task: its DAG run, to ask for guidance. Do not enter or end it."""
    return open_run.get()


def run_of(habitus: Habitus, dag_run: Any) -> Run:
    """`dag_run` is the task SDK's or the scheduler's.

    A run that has ended and is cleared gets a new start date, and so is a new unit of work.
    """
    scope: Scope = {"agent_id": dag_run.dag_id}
    if (given := options.imported("scope")) is not None:
        scope |= given(dag_run)
    began = dag_run.start_date.astimezone(UTC).strftime("%Y%m%dT%H%M%S.%f")
    return habitus.run(f"{dag_run.dag_id}:{dag_run.run_id}:{began}", **scope)
