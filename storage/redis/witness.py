"""What a server knows of how far each lane's rules have come, to hold Redis and Postgres to it."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from habitus.schemas.errors import HabitusError, Unavailable
from habitus.storage.postgres.connection import Database
from habitus.storage.redis.layout import SQL, Head, LaneState

_LOOK_SECONDS = 0.4
TRUST_SECONDS = 1  # the oldest that a look may be, and so how long a missed change can go unseen
_PATIENCE_SECONDS = 0.5


class Known(defaultdict[str, LaneState]):
    """By lane, the latest state that either store has shown."""

    def __init__(self) -> None:
        super().__init__(LaneState)

    def note_stored(self, lane: str, state: LaneState) -> None:
        if not state.lacks(self[lane]):
            self[lane] = state

    def admits(self, lane: str, head: Head | None) -> bool:
        """Whether Redis has missed no change that is known."""
        if head is not None and self[lane].lacks(head.state):
            self[lane] = head.state
        return head is not None and head.state.stamp == self[lane].stamp


def check_not_behind(stored: LaneState, known: LaneState) -> None:
    """`known` must be from before `stored` was read, or it might simply be the later."""
    if stored.lacks(known):
        raise Unavailable("Postgres has lost changes of rules, which a worker has yet to redo")


class Witness:
    """From its first use on it looks at Postgres, beside the requests."""

    def __init__(self, database: Database) -> None:
        self.stored: dict[str, LaneState] = {}  # as the last look found them
        self.looks = 0
        self._database = database
        self._known: defaultdict[str, Known] = defaultdict(Known)  # by the installation's id
        self._looked_at = 0.0  # when the last look that was answered began
        self._is_away = False
        self._wanted, self._ended = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def known(self, installation_id: str) -> Known:
        return self._known[installation_id]

    def start(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._keep_looking())

    async def catch_up(self, connected_at: float, broken_at: float) -> None:
        """Returns once `known` is recent, and later than the link to Redis: as a rule at once.

        No rule changes while Postgres is away, so then the last look stands, for as long as the
        link has not broken.
        """
        since = max(time.monotonic() - TRUST_SECONDS, connected_at, broken_at)
        if self._looked_at >= since:
            return
        self.start()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while self._looked_at < since and not self._is_away:
                    self._wanted.set()
                    await self._ended.wait()
        except TimeoutError:
            self._is_away = self._looked_at < since
        if self._looked_at <= broken_at:
            raise Unavailable("Redis may have gone back in time, and Postgres does not say")

    async def look(self, database: Database) -> tuple[str, dict[str, LaneState]]:
        """A name of this run of Postgres, and its lanes' states."""
        rows = await database.fetch(SQL["lane_states"])
        if not rows:
            raise HabitusError("the database is not set up: run `habitus migrate`")
        installation_id, run = rows[0][:2]
        stored = {lane: LaneState.of(*state) for _, _, lane, *state in rows if lane}
        for lane, state in stored.items():
            self._known[installation_id].note_stored(lane, state)
        return f"{installation_id} {run}", stored

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=_PATIENCE_SECONDS)
        await self._database.close()

    async def _keep_looking(self) -> None:
        while True:
            began = time.monotonic()
            self._wanted.clear()
            try:
                _, self.stored = await self.look(self._database)
                self._looked_at, self._is_away, self.looks = began, False, self.looks + 1
            except HabitusError:
                self._is_away = True
            self._ended.set()
            self._ended = asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._wanted.wait()
