"""The time of a test."""

from habitus.client.connection import Clock


class SkippingClock(Clock):
    """The real time, plus every delay and every `advance`, none of which is waited for."""

    def __init__(self) -> None:
        self.ahead = 0.0
        self.delays: list[float] = []

    def now(self) -> float:
        return super().now() + self.ahead

    def delay(self, seconds: float) -> float:
        self.delays.append(seconds)
        self.ahead += seconds
        return 0

    def skip_to(self, moment: float) -> None:
        self.ahead += max(moment - self.now(), 0)
