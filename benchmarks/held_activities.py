"""What an outage costs a Temporal worker whose activities are protected, in real time.

It needs a Temporal server, such as `temporal server start-dev`. habitus runs on an SQLite file.
"""

import argparse
import asyncio
import json
import tempfile
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    UnsandboxedWorkflowRunner,
    Worker,
)

from habitus.client import Habitus
from habitus.client.temporal import HabitusInterceptor
from habitus.testing.outage import RULE

_LAST_PART = 30  # seconds of the outage, in which its cost is measured


@workflow.defn
class OneCall:
    @workflow.run
    async def run(self, name: str) -> None:
        once = RetryPolicy(maximum_attempts=1)
        await workflow.execute_activity(
            name, start_to_close_timeout=timedelta(minutes=10), retry_policy=once
        )


@dataclass
class Vendor:
    limit: int  # calls a second
    up_at: float = float("inf")
    answered: deque[float] = field(default_factory=deque)
    refused: dict[str, int] = field(default_factory=lambda: {"503": 0, "429": 0})

    @activity.defn(name="vendor_fetch")
    async def fetch(self) -> None:
        now = time.monotonic()
        while self.answered and self.answered[0] < now - 1:
            self.answered.popleft()
        if now < self.up_at or len(self.answered) >= self.limit:
            code = "503" if now < self.up_at else "429"
            self.refused[code] += 1
            raise ApplicationError("refused", type=code, category=ApplicationErrorCategory.BENIGN)
        self.answered.append(now)


@activity.defn(name="other_work")
async def other_work() -> None:
    """It calls no vendor."""


class Slots(Interceptor):
    """When each attempt had one."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        spans = self.spans

        class Timed(ActivityInboundInterceptor):
            async def execute_activity(self, input: ExecuteActivityInput) -> Any:
                began = time.monotonic()
                try:
                    return await self.next.execute_activity(input)
                finally:
                    spans.append((began, time.monotonic()))

        return Timed(next)

    def seconds_in(self, first: float, last: float) -> list[float]:
        return [min(b, last) - max(a, first) for a, b in self.spans if a < last and b > first]


async def measure(habitus: Habitus, given: argparse.Namespace) -> dict[str, object]:
    client, queue = await Client.connect(given.address), uuid.uuid4().hex
    vendor, slots = Vendor(given.limit), Slots()

    async def start(name: str) -> Any:
        return await client.start_workflow(OneCall.run, name, id=uuid.uuid4().hex, task_queue=queue)

    def scope(info: activity.Info) -> Any:
        return {"user_id": f"user-{hash(info.workflow_id) % 20}"}

    async with (
        HabitusInterceptor(habitus, client, scope=scope) as interceptor,
        Worker(
            client,
            task_queue=queue,
            workflows=[OneCall],
            workflow_runner=UnsandboxedWorkflowRunner(),
            activities=[vendor.fetch, other_work],
            interceptors=[slots, interceptor],
            max_concurrent_activities=given.slots,
        ),
    ):
        await (await start("other_work")).result()
        vendor.up_at = time.monotonic() + given.seconds
        runs = [await start("vendor_fetch") for _ in range(given.runs)]
        await asyncio.sleep(vendor.up_at - _LAST_PART - time.monotonic())
        began = time.monotonic()
        await (other := await start("other_work")).result()
        other_took = time.monotonic() - began
        results = await asyncio.gather(*(run.result() for run in runs), return_exceptions=True)
        drained_in = time.monotonic() - vendor.up_at
    held = slots.seconds_in(vendor.up_at - _LAST_PART, vendor.up_at)
    return {
        "runs_lost": sum(isinstance(result, BaseException) for result in results),
        "calls_refused": vendor.refused,
        "slots_in_use": round(sum(held) / _LAST_PART, 2),
        "attempts_a_minute_each": round(len(held) / given.runs * 60 / _LAST_PART, 1),
        "other_workflow_seconds": round(other_took, 2),
        "backlog_done_after_seconds": round(drained_in, 1),
        "ideal_seconds": given.runs / given.limit,
        "history_events": len((await runs[-1].fetch_history()).events),
        "history_events_if_not_held": len((await other.fetch_history()).events),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", default="localhost:7233")
    for name, default in {"runs": 1000, "slots": 20, "limit": 25, "seconds": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    if given.seconds < 2 * _LAST_PART:
        parser.error(f"--seconds: must be at least {2 * _LAST_PART}")
    with (
        tempfile.TemporaryDirectory() as folder,
        Habitus("admin", database=Path(folder) / "habitus.db") as habitus,
    ):
        habitus.publish({"type": "rule-saved", "rule": RULE})
        habitus.flush()
        print(json.dumps(asyncio.run(measure(habitus, given)), indent=1))


if __name__ == "__main__":
    main()
