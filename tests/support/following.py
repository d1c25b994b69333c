"""A client that follows its rules as it would a server's, on the simulator."""

import asyncio
import json

from habitus.client import Stopped
from habitus.client.connection import Connection
from habitus.client.transport import encode
from habitus.testing import LocalHabitus
from habitus.testing.transport import SimulatedTransport
from tests.support.clients import rule

STOP = rule("conditional_skip", "mail_*", "stop") | {"id": "halt"}


class Source(SimulatedTransport):
    """`asked` has the events that waited for a verdict, and `batches` the others' numbers.

    While it `is_slow`, no change comes through a poll that waits.
    """

    def __init__(self, policy):
        super().__init__(policy)
        self.asked, self.batches, self.is_slow = [], [], False

    async def decide(self, event, *, in_order=False):
        self.asked.append(json.loads(event) | {"in_order": in_order})
        return await super().decide(event)

    async def publish(self, events):
        self.batches.append(len(events))
        return await super().publish(events)

    async def copies(self, users, wait):
        while True:
            self._check()
            answer = self.copies_now(users)
            if not wait or (any(json.loads(answer)["copies"]) and not self.is_slow):
                return answer
            await asyncio.sleep(0.01)


class Following(LocalHabitus):
    def __init__(self, *arguments, policy=None, **options):
        self.source = Source(policy)
        super().__init__(*arguments, **options)

    def _connect(self, settings):
        self._transport, self.source.clock = self.source, self._clock
        return Connection(settings, lambda: self.source, self._clock)

    def apply(self, event):
        """It is this client's own change, so its next step must see it."""
        outputs = super().apply(event)
        self.connection.copies.note_published(self._completed(event))
        return outputs

    def apply_elsewhere(self, event):
        return self.source.apply(encode(self._completed(event)))

    def warm_up(self, **scope):
        """After a user's first step, which asks, the client has their rules."""
        with self.run(**scope):
            self.step("warm", "up")(lambda: None)()
        self.source.asked.clear()


def is_stopped(step):
    try:
        step()
    except Stopped:
        return True
    return False
