"""A Temporal worker for a test to kill. Nothing in its code says that a payment needs approval."""

import asyncio
import sys
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from habitus.client import Habitus, approved_by
from habitus.client.temporal import HabitusInterceptor, seats

address, queue, ledger, api_url = sys.argv[1:]
seats._FOR_APPROVERS = 2  # so that all of its activities wait in it, and are lost with it
seats._USUAL_REST = 0.3


def note(*words):
    with Path(ledger).open("a") as file:
        print(*words, file=file)


@activity.defn
async def bank_pay() -> str:
    info = activity.info()
    note(info.workflow_id, *approved_by(), *info.heartbeat_details)
    return "paid"


async def main():
    client = await Client.connect(address)
    async with HabitusInterceptor(Habitus("ada", api_url=api_url), client) as ours:
        await Worker(client, task_queue=queue, activities=[bank_pay], interceptors=[ours]).run()


asyncio.run(main())
