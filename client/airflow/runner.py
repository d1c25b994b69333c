"""Getting between the task runner and an operator.

A listener cannot hold a task back, and a retry policy cannot add a try. So the runner's own call of
the operator is wrapped: after `pre_execute`, which may change the arguments or skip the task, and
outside its `execution_timeout`.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import structlog
from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowRescheduleException
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from habitus.client.airflow import options
from habitus.client.airflow.holding import Parked
from habitus.client.airflow.outages import client_for_a_task
from habitus.client.airflow.passages import Passage

_run_execute_callable = task_runner._run_execute_callable


def govern(ti: RuntimeTaskInstance) -> None:
    """For the task that this process is about to run, which is rendered and no longer mapped."""
    governed = ti.task
    # They are for when it runs, and not for each time that it is found to be held.
    callbacks, governed.on_execute_callback = governed.on_execute_callback, []

    def run(context: Context, execute: Callable[..., Any], task: BaseOperator) -> Any:
        task_runner._run_execute_callable = _run_execute_callable
        if task is not governed:  # under `dag.test()`, that one never came this far
            return _run_execute_callable(context, execute, task)
        task.on_execute_callback, log = callbacks, structlog.get_logger(logger_name="task")

        def run_operator() -> Any:
            task_runner._run_task_state_change_callbacks(task, "on_execute_callback", context, log)
            return _run_execute_callable(context, execute, task)

        try:
            with client_for_a_task() as habitus:
                return Passage(habitus, ti, context, run_operator).run()
        except Parked as parked:
            log.info("habitus holds the task", reason=str(parked))
            rest = timedelta(seconds=max(parked.seconds, options.shortest_rest()))
            raise AirflowRescheduleException(datetime.now(UTC) + rest) from None

    task_runner._run_execute_callable = run
