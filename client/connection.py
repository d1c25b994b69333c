"""What steps, runs and adapters use of a client: its settings, its clock and its link."""

import threading
import time
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from habitus.client.background import Background, Work
from habitus.client.link import Link, Silence
from habitus.client.settings import ClientSettings
from habitus.client.transport import Transport
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.times import format_time

T = TypeVar("T")


class Clock:
    def now(self) -> float:
        return time.time()

    def delay(self, seconds: float) -> float:
        """How long to really sleep for a delay that a rule asked for."""
        return seconds


class Connection:
    """It starts on first use, again after `close` or a fork, and is closed when Python exits."""

    def __init__(
        self, settings: ClientSettings, transport: Callable[[], Transport], clock: Clock
    ) -> None:
        self.settings, self.clock, self._transport = settings, clock, transport
        self._background: Background | None = None
        self._starting = threading.Lock()

    @property
    def link(self) -> Link:
        return self._started().link

    def stamped(self, event: Json) -> Json:
        """With the id and the time that it keeps, however late it is sent."""
        now = format_time(round(self.clock.now() * 1000))
        given = {name: value for name, value in event.items() if value is not None}
        return {"id": uuid.uuid4().hex, "time": now, **given}

    def publish(self, event: Json) -> None:
        while not self._started().publish(event):
            pass

    def decide(self, event: Json, seconds: float) -> Future[RuleCommand | Silence]:
        return self._submit(lambda link: link.decide(event, seconds), Silence.AWAY)

    def command(self, event: Json, number: int, wait: float) -> Future[RuleCommand | Silence]:
        return self._submit(lambda link: link.command(event, number, wait), Silence.NOT_YET)

    def flush(self, seconds: float | None = None) -> Future[bool]:
        """By default it waits up to the deadline, and not at all while the breaker is open."""
        if seconds is None:
            seconds = 0 if self.link.breaker.is_open else self.settings.deadline_seconds
        return self._submit(lambda link: link.flush(seconds), False)

    def close(self) -> None:
        if self._background is not None:
            self._background.close()

    def _submit(self, work: Work[T], if_cut_short: T) -> Future[T]:
        """Another thread may close the client at any moment, and this one's step must go on."""
        while (future := self._started().submit(work, if_cut_short)) is None:
            pass
        return future

    def _started(self) -> Background:
        if self._background is None or not self._background.is_alive:
            with self._starting:
                if self._background is None or not self._background.is_alive:
                    self._background = Background(Link(self.settings, self._transport()))
                    weakref.finalize(self, self._background.close)
        return self._background
