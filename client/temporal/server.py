"""What is asked of Temporal's server about an activity that is under way."""

import logging
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState, WorkflowExecutionStatus
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    UpdateActivityOptionsRequest,
)
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError, RPCStatusCode

log = logging.getLogger("habitus.client")
_REFUSALS = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.UNIMPLEMENTED,
)


def is_on_server(info: activity.Info) -> bool:
    """Whether it is among a workflow's pending activities, as a local or standalone one is not."""
    return info.in_workflow and not info.is_local


class Server:
    def __init__(self, client: Client) -> None:
        self._client, self._refuses = client, False

    def adds_attempts(self, info: activity.Info) -> bool:
        return is_on_server(info) and not self._refuses

    async def add_attempt(self, info: activity.Info, seconds: float) -> bool:
        """False only if none was added. If one may have been, this attempt must not run too."""
        assert info.retry_policy is not None
        request = UpdateActivityOptionsRequest(
            namespace=info.namespace, identity=self._client.identity, id=info.activity_id
        )
        request.execution.workflow_id = info.workflow_id or ""
        request.execution.run_id = info.workflow_run_id or ""
        # Not an increment, so a request that is sent twice adds one.
        more = info.retry_policy.maximum_attempts + 1
        request.activity_options.retry_policy.maximum_attempts = more
        request.update_mask.paths.append("retry_policy.maximum_attempts")
        try:
            await self._client.workflow_service.update_activity_options(
                request, retry=True, timeout=timedelta(seconds=seconds)
            )
        except RPCError as error:
            log.warning("Temporal did not add an attempt to %s: %s", info.activity_type, error)
            self._refuses = error.status in _REFUSALS
            return not self._refuses
        return True

    async def last_failure(self, info: activity.Info, seconds: float) -> BaseException | None:
        """None also if Temporal does not say."""
        with suppress(Exception):  # a codec may raise anything
            if pending := await self._pending(info, seconds):
                converter = self._client.data_converter.with_context(_context_of(info))
                return await converter.decode_failure(pending.last_failure)
        return None

    async def heartbeat(self, info: activity.Info, details: list[Any], seconds: float) -> None:
        """Unlike the SDK's, it is stored once this returns, and raises if the attempt is over."""
        handle = self._client.get_async_activity_handle(task_token=info.task_token)
        timeout = timedelta(seconds=seconds)
        await handle.with_context(_context_of(info)).heartbeat(*details, rpc_timeout=timeout)

    async def has_given_up(self, info: activity.Info, seconds: float) -> bool:
        """A worker learns that only from a heartbeat, and those are throttled."""
        if not is_on_server(info):
            return False
        try:
            pending = await self._pending(info, seconds)
        except RPCError:
            return False
        return (
            pending is None
            or pending.attempt != info.attempt
            or pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
        )

    async def _pending(self, info: activity.Info, seconds: float) -> PendingActivityInfo | None:
        request = DescribeWorkflowExecutionRequest(namespace=info.namespace)
        request.execution.workflow_id = info.workflow_id or ""
        request.execution.run_id = info.workflow_run_id or ""
        found = await self._client.workflow_service.describe_workflow_execution(
            request, timeout=timedelta(seconds=seconds)
        )
        running = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
        pending = (
            found.pending_activities if found.workflow_execution_info.status == running else ()
        )
        return next((one for one in pending if one.activity_id == info.activity_id), None)


def _context_of(info: activity.Info) -> ActivitySerializationContext:
    return ActivitySerializationContext(
        namespace=info.namespace,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        activity_type=info.activity_type,
        activity_id=info.activity_id,
        activity_task_queue=info.task_queue,
        is_local=False,
    )
