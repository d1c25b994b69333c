"""The copies of users' rules that a client holds, and the one long poll that keeps them current."""

import asyncio
import json
import logging
import random
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from habitus.client.transport import RuleSource, encode
from habitus.schemas.copies import MOST_ROLES, MOST_USERS
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal

if TYPE_CHECKING:
    from habitus.client.shared_rules import SharedRules
    from habitus.memory.rules.copies import RuleCopy

log = logging.getLogger("habitus.client")
T = TypeVar("T")
_MOST_RULES, _MOST_CHANGES = 50_000, 4096
_IDLE_SECONDS = 60  # a user who has had a step since then does not make way for another
_POLL_SECONDS, _BETWEEN_POLLS = 20, 0.05
_FIRST_PAUSE, _PAUSE_WHILE_AWAY, _LONGEST_PAUSE, _PAUSE_IF_UNSUPPORTED = 0.25, 0.7, 10, 60
# The types of event that may change their own user's rules, however they are spelled.
_ABOUT_RULES = re.compile("rule|decision|insight|shadow|erased", re.IGNORECASE)


@dataclass(slots=True)
class Held:
    """With no `tag`, the copy is only the last that is known."""

    used: float
    role_ids: tuple[str, ...] = ()
    copy: "RuleCopy | None" = None
    tag: str = ""


def subject_of(event: Json) -> tuple[str, str | None]:
    """Its user and its role, as habitus is going to read them."""
    role_id = event.get("role_id")
    return _as_sent(event.get("user_id")), None if role_id in (None, "") else _as_sent(role_id)


def _as_sent(name: object) -> str:
    """An enum of texts or numbers is sent as its value, which is not its `str`."""
    return name if type(name) is str else str(json.loads(encode({"": name}))[""])


class Copies:
    """They outlive a `close` and a fork. Any thread may `find` and `note_published`.

    `changes` has, by user, the last event of this client's that their copy may not show yet.
    `shared` has the shared rules of every copy that there has been.
    """

    def __init__(self) -> None:
        self.held: dict[str, Held] = {}
        self.changes: dict[str, Json] = {}
        self.shared: SharedRules | None = None
        self.current_until = 0.0  # by `time.monotonic`: a frozen process has heard of no change
        self._outdated: set[str] = set()  # since the request that is on its way was made

    def find(self, user_id: str, role_id: str | None) -> "tuple[RuleCopy, bool] | None":
        """The last known copy, and whether it is current."""
        if (held := self.held.get(user_id)) is None or (copy := held.copy) is None:
            return None
        now = held.used = time.monotonic()
        # In this order, since `note_applied` clears the tag before it forgets the change.
        is_current = user_id not in self.changes and held.tag == copy.tag
        has_role = role_id is None or role_id in copy.role_rules
        return copy, is_current and has_role and now < self.current_until

    def covering(self, user_id: str, role_id: str | None) -> "RuleCopy | None":
        """The last known copy, if it has the rules of that role too."""
        copy = held.copy if (held := self.held.get(user_id)) else None
        return copy if copy and (role_id is None or role_id in copy.role_rules) else None

    def shared_for(self, role_id: str | None) -> "RuleCopy | None":
        return None if self.shared is None else self.shared.for_role(role_id)

    def note_published(self, event: Json) -> None:
        teaches_nothing = event.get("choice") in ("approve", "reject") and not event.get("remember")
        if _ABOUT_RULES.search(str(event.get("type"))) and not teaches_nothing:
            if len(self.changes) >= _MOST_CHANGES:  # the poll is going to bring them all the same
                self.changes.clear()
            self.changes[subject_of(event)[0]] = event

    def note_applied(self, user_id: str, change: Json) -> bool:
        """True if the user's copy is now to be fetched again."""
        is_held = self._outdate(user_id)
        if (last := self.changes.pop(user_id, change)) is not change:
            self.changes.setdefault(user_id, last)
        return is_held

    def want(self, user_id: str, role_id: str | None) -> bool:
        """False if that adds nothing, or there is no room."""
        if (held := self.held.get(user_id)) is None:
            if not self._make_room():
                return False
            held = self.held[user_id] = Held(time.monotonic())
        elif role_id is None or role_id in held.role_ids or len(held.role_ids) == MOST_ROLES:
            return False
        held.role_ids += () if role_id is None else (role_id,)
        return self._outdate(user_id)

    def wanted(self) -> list[Json]:
        self._outdated.clear()
        return [
            {"user_id": user_id, "role_ids": held.role_ids, "tag": held.tag}
            for user_id, held in list(self.held.items())
        ]

    def take(self, wanted: list[Json], answer: bytes) -> None:
        from habitus.client.deciding import read_copies

        for one, copy in zip(wanted, read_copies(answer), strict=True):
            if copy is None:
                continue
            self._share(copy)
            if (held := self.held.get(one["user_id"])) is not None:
                held.copy, held.tag = copy, "" if one["user_id"] in self._outdated else copy.tag
        while len(self.held) > 1 and self._rules() > 2 * _MOST_RULES:
            del self.held[self._idlest()]

    def take_one(self, wanted: Json, answer: bytes, *, keep: bool) -> None:
        """One that no poll has brought, and that is not known to stay current."""
        from habitus.client.deciding import read_copies

        (copy,), user_id = read_copies(answer), wanted["user_id"]
        assert copy is not None
        self._share(copy)
        if keep:
            self.want(user_id, next(iter(wanted["role_ids"]), None))
            if (held := self.held.get(user_id)) is not None and held.copy is None:
                held.copy = copy

    def _share(self, copy: "RuleCopy") -> None:
        from habitus.client.shared_rules import SharedRules

        self.shared = SharedRules(copy, self.shared)

    def doubt(self) -> None:
        """They are fetched whole, since habitus may have been restored from a backup meanwhile."""
        self.current_until = 0
        for held in list(self.held.values()):
            held.tag = ""

    def _outdate(self, user_id: str) -> bool:
        if (held := self.held.get(user_id)) is not None:
            held.tag = ""
            self._outdated.add(user_id)
        return held is not None

    def _make_room(self) -> bool:
        while len(self.held) >= MOST_USERS or self._rules() >= _MOST_RULES:
            if time.monotonic() - self.held[idlest := self._idlest()].used < _IDLE_SECONDS:
                return False
            del self.held[idlest]
        return True

    def _rules(self) -> int:
        return sum(held.copy.rule_count for held in self.held.values() if held.copy is not None)

    def _idlest(self) -> str:
        return min(self.held, key=lambda user_id: self.held[user_id].used)


class Follower:
    """Used on the link's loop alone."""

    def __init__(
        self, copies: Copies, source: RuleSource, seconds: float, is_away: Callable[[], bool]
    ) -> None:
        self._copies, self._source = copies, source
        self._seconds, self._is_away = seconds, is_away
        self._task: asyncio.Task[None] | None = None
        self._wait: asyncio.Timeout | None = None  # of a poll that may be cut short
        self._answered, self._is_failing = asyncio.Event(), False
        copies.doubt()

    async def follow(self, user_id: str, is_due: bool, seconds: float) -> None:
        """Waits for a copy that is due, so that an outage just after this step finds it."""
        if self._task is None or self._task.done():
            self._task, is_due = asyncio.create_task(self._poll_for_ever()), True
        if not is_due:
            return
        self._interrupt()
        held = self._copies.held.get(user_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while held and not held.tag and not self._is_failing:
                    await self._answered.wait()

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _interrupt(self) -> None:
        if self._wait is not None and not self._wait.expired():
            self._wait.reschedule(0)

    async def _poll_for_ever(self) -> None:
        pause = _FIRST_PAUSE
        while self._copies.held:
            try:
                await self._poll()
            except Refusal as refusal:
                log.info("every step asks, as habitus gives no copy of the rules: %s", refusal)
                self._copies.held.clear()
                await self._fail(_PAUSE_IF_UNSUPPORTED)
            except Exception as error:
                log.debug("the copy of the rules may be out of date: %r", error)
                self._copies.doubt()
                # While steps can ask, nothing hangs on how soon the copies are current again.
                pause = min(pause * 2, _PAUSE_WHILE_AWAY if self._is_away() else _LONGEST_PAUSE)
                await self._fail(pause * random.uniform(0.5, 1))
            else:
                pause, self._is_failing = _FIRST_PAUSE, False
                self._announce()
                if all(held.tag for held in self._copies.held.values()):
                    await self._unless_interrupted(asyncio.sleep(_BETWEEN_POLLS))

    async def _poll(self) -> None:
        copies, wanted = self._copies, self._copies.wanted()
        waits = all(one["tag"] for one in wanted)
        seconds = max(self._seconds, _LONGEST_PAUSE) + _POLL_SECONDS * waits
        async with asyncio.timeout(seconds):
            asking = self._source.copies(wanted, _POLL_SECONDS * waits)
            answer = await (self._unless_interrupted(asking) if waits else asking)
        if answer is not None:
            copies.take(wanted, answer)
            copies.current_until = time.monotonic() + _POLL_SECONDS + self._seconds

    async def _unless_interrupted(self, work: Awaitable[T]) -> T | None:
        try:
            async with asyncio.timeout(None) as self._wait:
                return await work
        except TimeoutError:
            if self._wait is None or not self._wait.expired():
                raise
            return None
        finally:
            self._wait = None

    async def _fail(self, pause: float) -> None:
        self._is_failing = True
        self._announce()
        await asyncio.sleep(pause)

    def _announce(self) -> None:
        self._answered.set()
        self._answered = asyncio.Event()
