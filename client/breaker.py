"""A circuit breaker: while habitus is away, steps do not each wait out the deadline."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger("habitus.client")


class Breaker:
    def __init__(
        self, failures: int, seconds: float, now: Callable[[], float] = time.monotonic
    ) -> None:
        self._limit, self._seconds, self._now = failures, seconds, now
        self._failures, self._closed_from = 0, 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= self._limit

    def allows(self) -> bool:
        """An open breaker lets one call through in each period, to find out."""
        if not self.is_open:
            return True
        if self._now() < self._closed_from:
            return False
        self._closed_from = self._now() + self._seconds
        return True

    def failed(self, error: Exception) -> None:
        if not self._failures:
            cause = "no answer in time" if isinstance(error, TimeoutError) else str(error)
            log.warning("habitus is away (%s); steps run without it", cause or repr(error))
        self._failures += 1
        self._closed_from = self._now() + self._seconds

    def succeeded(self) -> None:
        if self._failures:
            log.info("habitus is back")
        self._failures = 0
