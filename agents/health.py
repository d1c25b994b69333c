"""Whether a worker is alive, and whether it is ready. Another thread asks, so nothing waits."""

import time
from collections.abc import Callable
from typing import Literal

from habitus.schemas.errors import Unavailable
from habitus.schemas.readiness import States, faults, readiness

_SETTLE_SECONDS = 5  # longer than a round of failing, waiting and trying again


class Health:
    """A restart cures a worker that is stuck. It does nothing for one that waits for a service."""

    def __init__(self, stuck_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.phase: Literal["starting", "reading", "leaving"] = "starting"
        self.states: States = {}
        self.lanes: Callable[[], int] = lambda: 0
        self._stuck_seconds, self._clock = stuck_seconds, clock
        self._noted_at = self._moved_at = clock()
        self._polls = self._restarts = 0.0
        self._unsettled_until = clock()

    def note(self, states: States, polls: float, restarts: float) -> None:
        """The event loop calls this every few seconds, with the feed's counts so far."""
        self._noted_at = self._clock()
        if polls != self._polls or faults(states):
            self._moved_at = self._noted_at
        if restarts != self._restarts:
            self._unsettled_until = self._noted_at + _SETTLE_SECONDS
        self.states, self._polls, self._restarts = states, polls, restarts

    def liveness(self) -> dict[str, str]:
        if (silent := self._clock() - self._noted_at) > self._stuck_seconds:
            raise Unavailable(f"the event loop has not turned for {silent:.0f} s")
        if (still := self._noted_at - self._moved_at) > self._stuck_seconds:
            raise Unavailable(f"no fetch for {still:.0f} s, though Kafka and Postgres answer")
        return {"status": "ok"}

    def readiness(self) -> dict[str, str]:
        self.liveness()
        answer = readiness(self.states) if self.states else {}
        if self.phase != "reading" or not answer:
            raise Unavailable(
                f"the worker is {'leaving' if self.phase == 'leaving' else 'starting'}"
            )
        if self._clock() < self._unsettled_until:  # as when Postgres answers, but takes no writes
            raise Unavailable("the worker has just had to start over; its log says why")
        return answer
