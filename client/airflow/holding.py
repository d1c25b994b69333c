"""Holding a task. Its process ends, and Airflow schedules it again with no try used."""

import math
import random
import time

from habitus.client.airflow import options
from habitus.client.airflow.bookmarks import Bookmark
from habitus.client.calls import AGAIN, Follow, Progress
from habitus.client.errors import Unanswered, Withdrawal

_STAY = 1.0  # for the gate, which answers a moment later even if it does not hold the start
_LONGEST_REST, _SHARE_TO_REST = 60.0, 0.25  # of the time waited
_NAP = 2.0  # a new process takes about as long, so it is scheduled that much before its moment
_LATE = 2.0  # those who come back later than this for their moments would bunch


class Parked(Exception):
    """The task is to come again after `seconds`, and go on from its bookmark."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Withdrawn(Parked, Withdrawal):
    """Its start is given up meanwhile, or a probe or a slot would go to one that is not there."""


class Hold:
    """It notes in the bookmark what the next process must know."""

    def __init__(self, bookmark: Bookmark, patience: float | None) -> None:
        self._bookmark, self._patience = bookmark, patience or math.inf

    def resume(self) -> Progress | None:
        """A moment that is missed is given up, but only once: the next may come as late."""
        mark = self._bookmark
        now, moment, mark.moment = mark.progress, mark.moment, None
        if now is None or moment is None:
            return now
        early = moment - time.time()
        if (
            early < -_LATE
            and now.param("reserved")
            and not (mark.missed_a_moment or now.is_guarded)
        ):
            mark.missed_a_moment = True
            return Progress(now.event, AGAIN)
        return now._replace(delay_ms=round(max(early, 0) * 1000))

    async def wait(self, now: Progress, follow: Follow) -> Progress:
        """A start that a person is asked about is kept, since a new one would ask again."""
        try:
            return await follow(_STAY if now.is_past_its_questions else 0)
        except Unanswered as unanswered:
            reason = str(unanswered).replace(" ran out of time while waiting ", " waits ")
            raise self.rest(reason, None if now.may_start_again else now) from None

    def rest(self, reason: str, keep: Progress | None = None) -> Exception:
        """At random, so that those who were held together do not come back together."""
        mark, clock = self._bookmark, time.time()
        mark.waiting_since, mark.progress = mark.waiting_since or clock, keep
        if (waited := clock - mark.waiting_since) >= self._patience:
            return Unanswered(f"Its patience_seconds are over: {reason}")
        longer = min(waited * _SHARE_TO_REST, _LONGEST_REST) * random.random()
        seconds = min(options.shortest_rest() + longer, self._patience - waited)
        return Withdrawn(reason, seconds) if keep is None else Parked(reason, seconds)

    def park_until_due(self, now: Progress) -> None:
        """Returns if the delay is too short for that, or a moment of its own would be missed."""
        longest = max(options.shortest_rest(), _NAP) if now.param("reserved") else _NAP
        if (seconds := now.delay_ms / 1000) > longest:
            self._bookmark.progress, self._bookmark.moment = now, time.time() + seconds
            raise Parked(f"Its turn is in {seconds:.3g} s.", seconds - _NAP)
