"""Steps inside steps: what each must know of the others, so that nothing is done too often.

They share one count of attempts. An inner step starts at its caller's number, and the caller's
rises to the highest that an inner step reached, so their retries add up to what one rule allows.
A write anywhere inside a step makes that step a write.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from habitus.client.calls import Call
from habitus.client.errors import Stopped
from habitus.client.threads import carry_into_threads
from habitus.schemas.plain import MOST_CALLERS, Json


class Duplicate(Stopped):
    """An attempt left a task or a thread behind, and that and the retry came to the same write."""


@dataclass(eq=False)
class _Ledger:
    """What all the attempts of one call have done, inner steps included."""

    step: Json  # as a `Caller`
    number: int
    seconds_left: Callable[[], float]  # dropped at the end, since it holds the call's arguments
    excused: int  # of `number`: what a dependency's trouble has cost, which no other step pays for
    # By step name: the one attempt that may make such writes, and how many it has made.
    writes: dict[str, tuple["Attempt", int]] = field(default_factory=dict)
    is_over: bool = False
    was_retried: bool = False


@dataclass(eq=False)
class Attempt:
    """One run of a step's function, as the steps inside it see it."""

    ledger: _Ledger
    number: int
    is_write: bool
    is_repeated: bool  # by its engine's retries
    approved_by: tuple[str, ...] = ()
    has_failed: bool = False
    is_running: bool = True
    failed: dict[str, Any] = field(default_factory=dict)  # inner steps' last inputs, by name
    refused: Counter[str] = field(default_factory=Counter)  # writes, by name
    inner_is_spent: bool = False  # an inner step used up what it was given


_around: ContextVar[tuple[Attempt, ...]] = ContextVar("habitus_attempts", default=())
_lock = threading.RLock()  # a finalizer may close a step while this thread holds it


def approved_by() -> tuple[str, ...]:
    """In a step's function: the people whose approval it runs on, in the order of their answers."""
    return around[0].approved_by if (around := _around.get()) else ()


class _OnThisThread(threading.local):
    def __init__(self) -> None:
        self.open: dict[Nest, None] = {}


_thread = _OnThisThread()


class Nest:
    """One call's place among its callers, from before its first event to after its last."""

    def __init__(self, call: Call, inputs: Any) -> None:
        around, step = _around.get(), call.step
        # A task may outlive the step that began it, and begin another, and so on for ever.
        live = (one for one in around if not one.ledger.is_over or one.ledger.was_retried)
        self._above = tuple(islice(live, MOST_CALLERS))
        self._name, self._repeated = step.name, call.repeated
        # An unmarked step inside a write may be the very thing that it writes with.
        caller = around[0] if around and not around[0].ledger.is_over else None
        inherits = step.effect is None and caller is not None and caller.is_write
        self.is_write = call.is_write or inherits
        self.approved_by: tuple[str, ...] = ()
        self.is_unawaited = False  # its function has made a coroutine, which has not begun
        self._inputs, number = inputs, 1
        if caller is not None and caller.is_running:
            # The very call that has just failed is one that the caller's own code is retrying.
            again = step.name in caller.failed and caller.failed[step.name] == inputs
            number = (caller.ledger.number + 1 if again else caller.number) - caller.ledger.excused
        reference = {"id": call.step_id, "uow_id": call.envelope["uow_id"]}
        number = max(number, call.first_attempt or 1)
        self._ledger = _Ledger(reference, number, call.seconds_left, call.excused)
        self._claimed = False
        self._neighbours = _thread.open
        self._neighbours[self] = None
        self.count(0)

    @property
    def number(self) -> int:
        """Of the latest request: this step's own, an inner step's, or a library's."""
        return self._ledger.number

    @property
    def holds_a_write(self) -> bool:
        return bool(self._ledger.writes)

    def callers_allow_retries(self, *, is_protected: bool) -> bool:
        """The gate bounds what a protected step's retries cost, whoever else retries."""
        return not any(
            one.has_failed or (one.is_repeated and not is_protected) for one in self._above
        )

    @property
    def callers_seconds_left(self) -> float:
        running = (one for one in self._above if one.is_running)
        return min((one.ledger.seconds_left() for one in running), default=math.inf)

    @property
    def may_borrow(self) -> bool:
        return any(other.is_unawaited for other in self._others())

    def callers(self, and_held_up: Literal["all", "unawaited"] | None = None) -> list[Json]:
        """Other steps of this thread may be unable to end first, too: all of them if this one
        blocks the thread, and else those whose coroutine nobody is awaiting yet."""
        ledgers = dict.fromkeys(one.ledger for one in self._above if one.is_running)
        for other in self._others() if and_held_up else ():
            if and_held_up == "all" or other.is_unawaited:
                ledgers[other._ledger] = None
        return [ledger.step for ledger in ledgers][:MOST_CALLERS]

    def _others(self) -> list["Nest"]:
        oldest = list(islice(self._neighbours, MOST_CALLERS))
        return [other for other in oldest if other is not self]

    def claim(self) -> None:
        """Tell the callers of this write. Raises `Duplicate` if another attempt has made it."""
        if self._claimed or not self.is_write:
            return
        with _lock:
            found = {one: one.ledger.writes.get(self._name, (one, 0)) for one in self._above}
            for one, (owner, count) in found.items():
                # A worker that an attempt happened to start must not be refused for ever.
                is_even = one.ledger.is_over and one.refused[self._name] >= count
                if owner is not one and not is_even:
                    one.refused[self._name] += 1
                    raise Duplicate(f"Another attempt of its caller has already run {self._name}.")
            for one, (owner, count) in found.items():
                one.ledger.writes[self._name] = owner, count + (owner is one)
            self._claimed = True

    def attempt(self, number: int | None = None) -> Attempt:
        number = number or self.number
        return Attempt(self._ledger, number, self.is_write, self._repeated, self.approved_by)

    def inside(self, attempt: Attempt) -> "_Inside":
        return _Inside((attempt, *self._above))

    def count(self, requests: int) -> None:
        """These are further to the one that `number` stands for."""
        with _lock:
            self._ledger.number += requests
            counted = self.number - self._ledger.excused
            for one in self._above:
                one.ledger.number = max(one.ledger.number, counted + one.ledger.excused)

    def excuse(self) -> int:
        """The attempts so far do not count for the steps around it or inside it."""
        self._ledger.excused = self.number
        return self.number

    def retry(self, *, repeat_writes: bool, is_protected: bool) -> bool:
        """Count another attempt, unless a write or a caller's failure has come in between."""
        with _lock:
            may_retry = self.callers_allow_retries(is_protected=is_protected)
            if not (may_retry and self.replace(repeat_writes=repeat_writes)):
                return False
            self.count(1)
            return True

    def replace(self, *, repeat_writes: bool) -> bool:
        """Make way for a second attempt or a fallback."""
        with _lock:
            if repeat_writes:
                self._ledger.writes.clear()
            self._ledger.was_retried = True
            return not self.holds_a_write

    def close(self, *, failed: bool, is_spent: bool, took_effect: bool) -> None:
        self._neighbours.pop(self, None)
        with _lock:
            self._ledger.is_over, self._ledger.seconds_left = True, lambda: math.inf
            for one in self._above:
                if failed and one.is_running:
                    one.failed[self._name] = self._inputs
                one.inner_is_spent |= failed and is_spent
                owner, count = one.ledger.writes.get(self._name, (None, 0))
                if self._claimed and not took_effect and owner is one:
                    one.ledger.writes[self._name] = one, count - 1
                    if count == 1:
                        del one.ledger.writes[self._name]


class _Inside:
    """Not a `contextmanager`, which sets attributes of the exceptions that pass through it."""

    _token: Token[tuple[Attempt, ...]]

    def __init__(self, around: tuple[Attempt, ...]) -> None:
        self._around = around

    def __enter__(self) -> None:
        carry_into_threads(_around)
        self._around[0].is_running = True
        self._token = _around.set(self._around)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        attempt = self._around[0]
        with _lock:
            attempt.is_running = False
            attempt.has_failed |= error is not None  # what it left behind must not race its retry
        with suppress(ValueError):  # a coroutine that is collected is closed in any context
            _around.reset(self._token)
