"""The pace that a vendor takes, found as TCP finds a link's: rise while calls succeed, and fall
back at a 429. Only a call that was let go at the present pace says anything about it."""

from habitus.memory.kernel.tables import StoredStruct
from habitus.schemas.times import SECOND

FIRST_PER_SECOND = 2.0
_SLOWEST, _FASTEST = 1 / 30, 100_000.0  # calls a second
_ROUND_SECONDS = 1  # it rises once so many seconds' worth of calls have succeeded
_FIRST_GAIN, _GAIN_GROWTH = 0.01, 1.25  # after a cut it creeps, and then rises ever faster
_BRISK, _BRISK_GAIN = 8, 0.5  # from this pace on, doubling would overshoot by too many calls
_CUT, _MARGIN = 0.85, 0.9
_AHEAD_MS, _AHEAD_CALLS = 500, 3


class Pace(StoredStruct):
    per_second: float
    next_at: float
    # The numbers of the first permits since the last change, and since the last cut.
    round_from: int
    cut_from: int
    gain: float = 1.0  # of the next rise
    successes: int = 0  # in this round
    has_succeeded: bool = False  # since the last cut
    is_pressed: bool = False  # a start has had to wait in this round
    is_learned: bool = False  # from a 429
    calm_at: int = 0  # until then it stays in force, even if nobody waits

    @property
    def ahead_ms(self) -> float:
        """How far ahead moments are handed out: a cut cannot take them back."""
        return max(_AHEAD_MS, _AHEAD_CALLS * SECOND / self.per_second)

    def take(self, now: int, not_before: int) -> float:
        """The next free moment."""
        moment = max(self.next_at, now, not_before)
        self.next_at = moment + SECOND / self.per_second
        self.is_pressed |= moment > now
        return moment

    def rise(self, number: int, next_number: int) -> None:
        """The call of this permit has succeeded."""
        self.has_succeeded = True
        self.successes += number >= self.round_from
        if self.is_pressed and self.successes >= self.per_second * _ROUND_SECONDS:
            last_at = self.next_at - SECOND / self.per_second
            self.per_second = min(self.per_second * (1 + self.gain), _FASTEST)
            self.next_at = last_at + SECOND / self.per_second
            most = 1.0 if self.per_second < _BRISK else _BRISK_GAIN
            self.gain = min(self.gain * _GAIN_GROWTH, most)
            self._begin_round(next_number)

    def cut(self, number: int, next_number: int) -> None:
        """The call of this permit has met a 429. The steeper the rise was, the deeper the cut."""
        if number < self.cut_from:
            return
        if self.has_succeeded:
            self.per_second *= min(_MARGIN / (1 + self.gain), _CUT)
            self.gain = _FIRST_GAIN
        else:  # the limit may be anywhere below, and may be back where it was in a moment
            self.per_second, self.gain = self.per_second / 2, 1.0
        self.per_second = max(self.per_second, _SLOWEST)
        self.cut_from, self.has_succeeded = next_number, False
        self._begin_round(next_number)

    def _begin_round(self, next_number: int) -> None:
        self.round_from, self.successes, self.is_pressed = next_number, 0, False


def begin_pace(per_second: float, now: int, next_number: int) -> Pace:
    return Pace(
        per_second=max(per_second, FIRST_PER_SECOND),
        next_at=now,
        round_from=next_number,
        cut_from=next_number,
    )
