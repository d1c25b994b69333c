"""Keeping a start that waits under a guard, through the death of its worker.

An attempt that times out leaves no failure with a handover. So while it waits, one is kept as the
last of the activity's heartbeat details, where the activity itself never sees it. It is taken out
before the activity begins, which only a living attempt can do: an approval runs the activity once.
"""

import asyncio
import logging

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError

from habitus.client.temporal.handovers import Handover
from habitus.client.temporal.server import Server, is_on_server

log = logging.getLogger("habitus.client")


class Bookmark:
    """`handover` is None unless Temporal may have one. `own_details` are the activity's."""

    def __init__(self, server: Server, info: activity.Info) -> None:
        self._server, self._info = server, info
        self.handover = Handover.among(details := list(info.heartbeat_details))
        self.own_details = details if self.handover is None else details[:-1]
        self._writing = asyncio.Lock()  # no renewal may land behind the removal

    async def put(self, handover: Handover, seconds: float) -> None:
        is_there = self.handover is not None and self.handover.progress == handover.progress
        if is_on_server(self._info) and not is_there:
            self.handover = handover
            await self.renew(seconds)

    async def renew(self, seconds: float) -> bool:
        """In the place of the SDK's heartbeats, which are sent late. False if one of those is due:
        there is no bookmark, or the SDK has to learn of a cancellation."""
        async with self._writing:
            if self.handover is None:
                return False
            details = [*self.own_details, self.handover.as_detail()]
            try:
                await self._server.heartbeat(self._info, details, seconds)
            except AsyncActivityCancelledError:
                return False
            except RPCError as error:
                log.warning("Temporal did not note that %s waits: %s", self._name, error)
            return True

    async def remove(self, seconds: float) -> bool:
        """False if the activity must not begin in this attempt."""
        async with self._writing:
            if self.handover is None:
                return True
            try:
                await self._server.heartbeat(self._info, self.own_details, seconds)
            except (AsyncActivityCancelledError, RPCError) as error:
                log.warning("Temporal did not let %s begin: %r", self._name, error)
                return False
            self.handover = None
            return True

    @property
    def _name(self) -> str:
        return self._info.activity_type
