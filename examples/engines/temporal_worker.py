"""Three runs of a Temporal workflow that has no retries of its own.

Needs `habitus up`, and `temporal server start-dev --headless` (or TEMPORAL_ADDRESS). Start that
server with TEMPORAL_VERSION_CHECK_DISABLED=1 to keep it from looking for updates.
"""

import asyncio
import logging
import os
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import warehouse

    from habitus.client import Habitus, Step
    from habitus.client.temporal import HabitusInterceptor


@activity.defn
async def warehouse_reserve(order: int) -> dict[str, int]:
    return warehouse.reserve(order)


@workflow.defn
class Fulfil:
    @workflow.run
    async def run(self, order: int) -> dict[str, int]:
        return await workflow.execute_activity(
            warehouse_reserve,
            order,
            start_to_close_timeout=timedelta(minutes=5),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    queue = f"orders-{uuid.uuid4()}"
    # Reserving an order twice reserves it once, so a rule may repeat the step.
    steps = {"warehouse_reserve": Step("warehouse", "reserve", effect="idempotent")}
    async with (
        HabitusInterceptor(Habitus("temporal-example"), client, steps=steps) as interceptor,
        Worker(
            client,
            task_queue=queue,
            workflows=[Fulfil],
            activities=[warehouse_reserve],
            interceptors=[interceptor],
        ),
    ):
        for order in (1, 2, 3):
            run = client.execute_workflow(
                Fulfil.run, order, id=f"{queue}-{order}", task_queue=queue
            )
            try:
                warehouse.show(order, await run)
            except WorkflowFailureError as error:
                warehouse.show(order, f"failed: {error.cause.cause.message}")


if __name__ == "__main__":
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # spares the tracebacks
    asyncio.run(main())
