"""When a worker's role lanes need a tick of their own, as it learns from their commits."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from habitus.engine.interfaces import Commit
from habitus.engine.ticks import punctual_rows
from habitus.memory.kernel.tables import Address
from habitus.schemas.clock import wall_clock
from habitus.schemas.partitions import Lane
from habitus.schemas.times import SECOND

_GAP_MS = 20  # between two ticks of a lane, at least
_FIRST_PATIENCE_MS, _LONGEST_PATIENCE_MS = 50, 5 * SECOND


@dataclass(slots=True)
class _LaneAlarms:
    """A tick serves all that is due by its time. It is repeated, ever less often, while such a row
    is left: it may have been lost, or the broker's clock may be behind ours."""

    dues: dict[Address, int] = field(default_factory=dict)
    rang_at: int = 0
    patience: int = _FIRST_PATIENCE_MS

    @property
    def next_at(self) -> int:
        due = min(self.dues.values())
        return max(due, self.rang_at + (_GAP_MS if due > self.rang_at else self.patience))

    def ring(self, now: int) -> None:
        is_repeat = min(self.dues.values()) <= self.rang_at
        doubled = min(2 * self.patience, _LONGEST_PATIENCE_MS)
        self.rang_at, self.patience = now, doubled if is_repeat else _FIRST_PATIENCE_MS


class Alarms:
    """Its times are the broker's, as far as that clock is known to be ahead of this machine's."""

    def __init__(self) -> None:
        self._lanes: dict[Lane, _LaneAlarms] = {}
        self._changed = asyncio.Event()
        self._broker_ahead = 0

    def start_from(self, rows: Iterable[tuple[Lane, Address, int | None]]) -> None:
        self._lanes = {}
        self._note(rows)

    def follow(self, commit: Commit) -> None:
        if any(lane.side == "role" for lane in commit.progress) and (rows := punctual_rows(commit)):
            through = max(step.through for step in commit.progress.values())
            self._broker_ahead = max(through - wall_clock(), 0)
            self._note((row.lane, row.address, row.due) for row in rows)

    async def until_due(self) -> tuple[list[Lane], int]:
        """The lanes to send a tick to, and its time."""
        while True:
            now = wall_clock() + self._broker_ahead
            times = {lane: one.next_at for lane, one in self._lanes.items() if one.dues}
            if due := [lane for lane, time in times.items() if time <= now]:
                for lane in due:
                    self._lanes[lane].ring(now)
                return due, now
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout((min(times.values()) - now) / SECOND if times else None):
                    await self._changed.wait()

    def _note(self, rows: Iterable[tuple[Lane, Address, int | None]]) -> None:
        for lane, address, due in rows:
            dues = self._lanes.setdefault(lane, _LaneAlarms()).dues
            if due is None:
                dues.pop(address, None)
            else:
                dues[address] = due
        self._changed.set()
