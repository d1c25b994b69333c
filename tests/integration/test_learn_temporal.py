"""Histories as Temporal's own server writes them."""

from contextlib import suppress
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.reading import read_log
from tests.support.engines import temporal_server


@workflow.defn
class Refund:
    @workflow.run
    async def run(self) -> None:
        for name in ("check", "pay"):
            await workflow.execute_activity(
                name,
                start_to_close_timeout=timedelta(seconds=60),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )


@pytest.fixture
def address(tmp_path):
    with temporal_server(tmp_path) as running:
        yield running


async def test_a_failed_run_its_reset_and_the_reset_of_that_all_count(address, tmp_path):
    client, outages = await Client.connect(address), [1, 2]

    @activity.defn
    async def check() -> None:
        pass

    @activity.defn
    async def pay() -> None:
        if outages:
            raise ApplicationError(f"outage {outages.pop()}")

    async def export(run_id):
        handle = client.get_workflow_handle("refund", run_id=run_id)
        with suppress(WorkflowFailureError):
            await handle.result(follow_runs=False)
        history = await handle.fetch_history()
        (tmp_path / run_id).write_text(history.to_json())
        return history.events

    async def reset_before_paying(run_id):
        events = await export(run_id)
        tasks = [e for e in events if e.HasField("workflow_task_completed_event_attributes")]
        request = ResetWorkflowExecutionRequest(
            namespace=client.namespace,
            workflow_execution=WorkflowExecution(workflow_id="refund", run_id=run_id),
            workflow_task_finish_event_id=tasks[1].event_id,
            request_id=f"reset-{run_id}",
        )
        return (await client.workflow_service.reset_workflow_execution(request)).run_id

    async with Worker(
        client,
        task_queue="refunds",
        workflows=[Refund],
        activities=[check, pay],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        started = await client.start_workflow(Refund.run, id="refund", task_queue="refunds")
        first = started.result_run_id
        second = await reset_before_paying(first)
        third = await reset_before_paying(second)
        await export(third)

    for order in ([first, second, third, second], [third, third, second, first]):
        log = read_log([str(tmp_path / run_id) for run_id in order], Options())
        statuses = {case: ending.status for case, ending in log.endings.items()}
        assert statuses == {first: "FAILED", second: "FAILED", third: "COMPLETED"}
        assert [step.name for step in log.steps] == ["check", "pay"] * 3
