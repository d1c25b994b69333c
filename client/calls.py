"""One call of a step. An adapter subclasses it to say how its engine differs."""

import inspect
import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from habitus.client.errors import Unanswered
from habitus.client.questions import Answer, Question
from habitus.client.serialization import Function
from habitus.client.steps import Step, arguments_of
from habitus.client.sync_async import Pace, awaited, plain
from habitus.schemas.plain import Json

if TYPE_CHECKING:
    from habitus.client.client import Habitus


# In place of a verdict: the start is to be given up and made again, with no question asked twice.
AGAIN = "again"


_SHARE_TO_SLEEP = 0.9  # of the time left


class Progress(NamedTuple):
    """Where a step stands after one of its phases. Only `result` may be other than JSON."""

    event: Json | None = None  # the last one sent; None once the step is over
    verdict: str | None = None  # None if habitus gave none
    params: Json | None = None
    reason: str = ""
    delay_ms: int = 0
    number: int = 0  # of the commands that the event has had
    result: Any = None
    # Its start has come under a guard. Another would ask anew, so it is not given up for one.
    is_guarded: bool = False

    def param(self, name: str) -> Any:
        return (self.params or {}).get(name)

    @property
    def is_at_the_gate(self) -> bool:
        """Whether it waits for a shared rule, a guard or a dependency, which may take days."""
        is_held = self.is_guarded or self.param("held_by") or self.param("enforced")
        return self.verdict == "wait" and bool(is_held)

    @property
    def awaits_approvers(self) -> bool:
        return self.is_guarded and self.param("kind") == "approval"

    @property
    def is_past_its_questions(self) -> bool:
        """A start waits for its turn only once it is approved, if it needs to be."""
        return self.verdict == "wait" and self.param("request_id") is None

    @property
    def may_start_again(self) -> bool:
        """Whether it can leave its line and come back, with nobody asked twice."""
        return self.is_past_its_questions and not self.is_guarded

    @property
    def is_pending(self) -> bool:
        return self.verdict in ("ask", "wait", AGAIN)

    @property
    def decided_by(self) -> tuple[str, ...]:
        return tuple(self.param("decided_by") or ())

    def at_its_moment(self) -> "Progress":
        """For when its engine has slept through the delay."""
        return self._replace(delay_ms=0, params={"decided_by": list(self.decided_by)})

    @property
    def goes_ahead(self) -> bool:
        return self.verdict in (None, "proceed", "approve")


# It waits for a step's next command, for so many seconds at most, and then raises `Unanswered`.
# However few they are, it looks once.
Follow = Callable[[float], Awaitable[Progress]]


class Call:
    """`envelope` holds the user, the UOW and the rest of the scope."""

    # None lets habitus count, for engines that come back to a step with retries of their own.
    first_attempt: int | None = 1
    # Exceptions by which an engine steers. They are no failures.
    passes: tuple[type[BaseException], ...] = ()
    # The engine's own retries have come back to it, so retries inside it would multiply them.
    repeated = False
    # Keeps a cache from serving another function of the same name.
    variant: str | None = None
    # Its run goes on in other processes, whose events must not overtake this step's.
    hands_over = False
    # This process is going to leave the step's run, and to send all of its events then.
    run_is_open_here = False
    # It was given up only to be held elsewhere, so its start asks nobody again.
    is_past_its_questions = False
    # The last phase's outcome is from an earlier passage, whose start has been given up.
    has_lapsed = False
    # Its engine's next attempt goes on with the start that is open, however this one ends.
    keeps_its_start = False
    # A guard makes an approval step of one that does not say so itself.
    needed_approval = False
    # After a failure: the next attempt's number, and how many of them protection does not count.
    next_attempt: int | None = None
    excused = 0

    def __init__(
        self, habitus: "Habitus", pace: Pace, step: Step, envelope: Json, key: str | None = None
    ) -> None:
        self.habitus, self.pace, self.step, self.envelope = habitus, pace, step, envelope
        # Two calls that run side by side must not share an id: they would swap cached outputs.
        self.step_id = f"{step.name}:{(key or os.urandom(6).hex())[-255:]}"
        self.function: Function | None = None
        self.args: Sequence[Any] = ()
        self.kwargs: Mapping[str, Any] = {}

    def of(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        self.function, self.args, self.kwargs = function, args, kwargs
        return self

    @property
    def is_first(self) -> bool:
        """Whether all that its earlier attempts did is known here."""
        return not self.repeated if self.first_attempt is None else self.first_attempt == 1

    @property
    def is_write(self) -> bool:
        return self.needed_approval or self.step.approval or self.step.effect == "write"

    def inputs(self) -> Any:
        assert self.function is not None
        return arguments_of(self.function, self.args, self.kwargs)

    async def run(self) -> Any:
        assert self.function is not None
        return await self.pace.call(self.function, *self.args, **self.kwargs)

    def fallback(self, name: str) -> Callable[[], Awaitable[Any]] | None:
        """The step of that name, with this call's arguments."""
        declared = self.habitus.catalog.find(name, self.function)
        if declared is None or not _takes(declared.function, self.args, self.kwargs):
            return None
        other = Call(self.habitus, plain(self.pace), declared.step, self.envelope)
        other.variant, other.repeated = declared.variant, self.repeated
        other.hands_over, other.run_is_open_here = self.hands_over, self.run_is_open_here
        other.of(declared.function, self.args, self.kwargs)
        return lambda: self.habitus.execute(other)

    def can_ask(self, now: Progress) -> bool:
        """If not, the question is left to habitus's inbox."""
        return True

    async def ask(self, question: Question) -> Answer | None:
        if self.habitus.ask is None:
            return None
        given = await self.pace.call(self.habitus.ask, question)
        if inspect.isawaitable(given):  # from a lambda, or an object with an async `__call__`
            given = await self.pace.call(awaited, given)
        return None if given is None else question.accept(given)

    def seconds_left(self) -> float:
        """Before the engine gives this attempt up."""
        return math.inf

    def code_of(self, error: Exception) -> str | None:
        return self.step.code(error) if self.step.code else None

    def may_retry(self, error: Exception, seconds: float) -> bool:
        """Whether to try again here after that delay. It may raise, to have the engine do so."""
        # A decorated step has a new id in each of its engine's attempts, so nothing counts them.
        return seconds < self.seconds_left() and not (self.repeated and self.first_attempt == 1)

    def may_retry_protected(self, error: Exception, seconds: float) -> bool:
        """`may_retry` under `protect_dependency`, which has bounds of its own."""
        return seconds < self.seconds_left()

    async def hold(self, now: Progress, follow: Follow) -> Progress:
        """What follows a `wait`. It may raise, to have the engine come again."""
        return await follow(math.inf)

    async def follow_for(self, follow: Follow, longest: float) -> Progress | None:
        """None after that many seconds, unless the client's patience has run out first."""
        try:
            return await follow(longest)
        except Unanswered:
            if longest >= (self.habitus.connection.settings.patience_seconds or math.inf):
                raise
        return None

    async def make_time(self, now: Progress, seconds_left: float) -> float:
        """For a delay that may not be cut. Returns how much of it is to be slept here.

        It may raise, to have the engine sleep.
        """
        if not (seconds := now.delay_ms / 1000):
            return 0
        self.check_time(seconds, seconds_left)
        return self.habitus.connection.clock.delay(seconds)

    def check_time(self, seconds: float, seconds_left: float) -> None:
        if seconds and seconds >= seconds_left * _SHARE_TO_SLEEP:
            why = f"its turn is in {seconds:g} s, and its engine leaves it {seconds_left:.3g} s"
            raise Unanswered(f"{self.step.name} was not started: {why}.")

    def amend(self, failure: Json, error: Exception, is_write: bool) -> None:
        """Add to a failure's `error` what only the engine knows."""

    def to_value(self, result: Any) -> Any:
        """What rules are to see of what `run` returned."""
        return result

    def from_value(self, value: Any) -> Any:
        return value

    async def once(self, phase: Callable[[], Awaitable[Progress]]) -> Progress:
        """An engine that replays a step from its top remembers each phase's outcome here."""
        return await phase()


def abandonment_of(start: Json) -> Json:
    """With no id and no time yet."""
    same = {name: value for name, value in start.items() if name not in ("id", "time", "expects")}
    return same | {"type": "step-abandoned"}


def _takes(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """If it does not, its `TypeError` would hide the failure that it was to make up for."""
    if hasattr(function, "__wrapped__"):  # a wrapper may supply arguments of its own
        return True
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # a builtin with no signature
        pass
    return True
