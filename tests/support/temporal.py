"""A workflow that runs the activities it is given, and workers for it on a real server."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from habitus.client.temporal import HabitusInterceptor
from habitus.testing import LocalHabitus
from tests.support.clients import rule
from tests.support.engines import temporal_server

PATIENCE = 45


@dataclass
class Plan:
    """Times are in seconds, and 0 is none."""

    activity: str = "bank_pay"
    attempts: int = 1
    interval: float = 0.01
    backoff: float = 1
    timeout: float = 60
    deadline: float = 0
    heartbeat: float = 0
    local: bool = False
    barred: str = "Fatal"
    lingers: bool = False  # the workflow outlives the activity, whatever becomes of that


@workflow.defn
class Paying:
    def __init__(self):
        self.payment = None

    @workflow.run
    async def run(self, plan: Plan):
        start = workflow.start_local_activity if plan.local else workflow.start_activity
        beats = {"heartbeat_timeout": timedelta(seconds=plan.heartbeat)} if plan.heartbeat else {}
        self.payment = start(
            plan.activity,
            start_to_close_timeout=timedelta(seconds=plan.timeout) or None,
            schedule_to_close_timeout=timedelta(seconds=plan.deadline) or None,
            retry_policy=RetryPolicy(
                initial_interval=timedelta(seconds=plan.interval),
                backoff_coefficient=plan.backoff,
                maximum_attempts=plan.attempts,
                non_retryable_error_types=[plan.barred],
            ),
            **beats,
        )
        if plan.lingers:
            await asyncio.gather(self.payment, return_exceptions=True)
            await workflow.wait_condition(lambda: False)
        return await self.payment

    @workflow.signal
    def call_off(self):
        self.payment.cancel()


class Bank:
    """One task queue."""

    def __init__(self, client, habitus):
        self.client, self.habitus, self.queue = client, habitus, uuid.uuid4().hex

    @asynccontextmanager
    async def worker(self, function, step=None, *, adapted=True, scope=None, **options):
        async with AsyncExitStack() as stack:
            ours = HabitusInterceptor(
                self.habitus, self.client, steps={"bank_pay": step}, scope=scope
            )
            interceptors = [await stack.enter_async_context(ours)] if adapted else []
            if not hasattr(function, "__temporal_activity_definition"):
                activity.defn(function, name="bank_pay")
            worker = Worker(
                self.client,
                task_queue=self.queue,
                workflows=[Paying],
                workflow_runner=UnsandboxedWorkflowRunner(),
                # Or a worker that has left would keep its workflows for ten seconds.
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
                activities=[function, *options.pop("others", ())],
                activity_executor=stack.enter_context(ThreadPoolExecutor(100)),
                interceptors=[*options.pop("before", ()), *interceptors],
                **options,
            )
            yield await stack.enter_async_context(worker)

    async def start(self, name=None, **plan):
        return await self.client.start_workflow(
            Paying.run, Plan(**plan), id=name or uuid.uuid4().hex, task_queue=self.queue
        )

    async def run(self, name=None, **plan):
        return await outcome(await self.start(name, **plan))

    async def take_a_task(self):
        request = PollActivityTaskQueueRequest(
            namespace=self.client.namespace, task_queue={"name": self.queue}
        )
        return await self.client.workflow_service.poll_activity_task_queue(request)


async def outcome(handle):
    """The workflow's result, or the type of its activity's failure."""
    try:
        return await asyncio.wait_for(handle.result(), PATIENCE)
    except WorkflowFailureError as failure:
        cause = failure.cause.cause if isinstance(failure.cause, ActivityError) else failure.cause
        return cause.type if isinstance(cause, ApplicationError) else type(cause).__name__


async def attempt_of(handle):
    """Of its pending activity, as Temporal counts."""
    pending = (await handle.describe()).raw_description.pending_activities
    return pending[0].attempt if pending else 0


async def until(check):
    """The first true result of `check`, which may be async."""
    deadline = time.monotonic() + PATIENCE
    while not (result := await found if asyncio.iscoroutine(found := check()) else found):
        assert time.monotonic() < deadline, f"still {result!r}"
        await asyncio.sleep(0.02)
    return result


async def reaches_attempt(handle, number):
    async def has():
        return await attempt_of(handle) >= number

    await until(has)


def limit():
    return rule("parallel_limit", "bank_*", "limit", {"max_parallel": 1})


def hold_the_slot(habitus):
    """Returns the function that gives it back."""
    habitus.save_rule(limit())
    step = {"uow_id": "another", "step": {"id": "one", "plugin": "bank", "action": "pay"}}
    assert habitus.decide({"type": "step-started", **step}).verdict == "proceed"
    return lambda: habitus.decide({"type": "step-completed", **step})


def has_room(habitus):
    step = {"uow_id": uuid.uuid4().hex, "step": {"id": "one", "plugin": "bank", "action": "pay"}}
    verdict = habitus.decide({"type": "step-started", **step}).verdict
    habitus.apply({"type": "uow-completed", "uow_id": step["uow_id"], "status": "CANCELLED"})
    return verdict == "proceed"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with temporal_server(tmp_path_factory.mktemp("temporal")) as running:
        yield running


@pytest.fixture
def habitus():
    with LocalHabitus(patience_seconds=60) as local:
        yield local


@pytest.fixture
async def bank(address, habitus):
    return Bank(await Client.connect(address), habitus)
