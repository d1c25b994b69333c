"""How a publisher learns that an event, and all that it caused, has been processed.

A record with the wait header is one hop of a chain. Its receipt carries its outputs and names
the hops that it started. The chain has ended when every hop named has a receipt.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import msgspec

from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive

FIRST_HOP = "0"


class Receipt(msgspec.Struct, array_like=True):
    ticket: str  # "<listener>:<chain>:<hop>", as in the wait header
    next_tickets: list[str]
    repeat: bool
    outputs: list[Any]


def listener_of(ticket: str) -> str:
    return ticket.partition(":")[0]


def next_ticket(ticket: str, branch: str) -> str:
    return f"{ticket.rpartition(':')[0]}:{derive(ticket, branch)[:16]}"


@dataclass(frozen=True, slots=True)
class Outcome:
    """`outputs` come in the order in which the simulator gives them."""

    outputs: list[Json]
    repeat: bool


class Chain:
    def __init__(self, name: str) -> None:
        self.name, self.ticket = name, f"{name}:{FIRST_HOP}"
        self.begun: asyncio.Future[Outcome] = asyncio.Future()  # the event's own outputs
        self.ended: asyncio.Future[Outcome] = asyncio.Future()
        self._receipts: dict[str, Receipt] = {}
        self._awaited = {self.ticket}
        self._heard_at = time.monotonic()

    @classmethod
    def over(cls, outcome: Outcome) -> "Chain":
        """For an event that was applied as it was sent."""
        chain = cls("")
        chain.take(Receipt(chain.ticket, [], outcome.repeat, outcome.outputs))
        return chain

    def take(self, receipt: Receipt) -> None:
        if self._receipts.setdefault(receipt.ticket, receipt) is not receipt:
            return  # a hop that was sent again after a crash
        self._heard_at = time.monotonic()
        self._awaited.discard(receipt.ticket)
        self._awaited.update(t for t in receipt.next_tickets if t not in self._receipts)
        if receipt.ticket == self.ticket and not self.begun.done():
            self.begun.set_result(Outcome(receipt.outputs, receipt.repeat))
        if not self._awaited and not self.ended.done():
            self.ended.set_result(self._outcome())

    async def stalls(self, seconds: float, since: float) -> bool:
        """Waits for its end, or else for so long with no receipt, counted from `since` at most."""
        while not self.ended.done():
            if (left := max(since, self._heard_at) + seconds - time.monotonic()) <= 0:
                return True
            await asyncio.wait([self.ended], timeout=left)
        return False

    def _outcome(self) -> Outcome:
        outputs, tickets = [], deque([self.ticket])
        while tickets:
            receipt = self._receipts[tickets.popleft()]
            outputs += receipt.outputs
            tickets += receipt.next_tickets
        return Outcome(outputs, self._receipts[self.ticket].repeat)
