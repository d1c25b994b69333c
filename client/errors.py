"""Why a step was not run, or its result not handed on; and exceptions that are no failures."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Self, cast

from habitus.client import graphs

# By which engines pause a function, to call it again later, or send their run elsewhere.
_SUSPENSIONS = {
    ("langgraph", "GraphInterrupt"),
    ("langgraph", "GraphDrained"),
    ("prefect", "Pause"),
    ("airflow", "AirflowRescheduleException"),
    ("airflow", "TaskDeferred"),
}
_STEERING = {
    *_SUSPENSIONS,
    ("langgraph", "GraphBubbleUp"),
    ("temporalio", "CancelledError"),
    ("airflow", "AirflowSkipException"),
}


class Halted(Exception):
    """A rule or a person held the work up. The message is the reason."""

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        """Where a graph would retry it or go on without it, it is also the graph's control flow."""
        kind: Any = cls
        if _would_be_lost(cls):
            kind = _steering(kind, graphs.bubble_up())
        return cast(Self, super().__new__(kind, *args))


class Stopped(Halted):
    """The run is to stop here."""


class SkipRemaining(Halted):
    """The run has nothing left to do. Leaving a `Habitus.run` block with it is a success."""


class Rejected(Halted):
    """The step needs approval, and did not get it."""


class Unanswered(Halted):
    """The step's time ran out while it waited for a person, for its turn or for habitus."""


class ToolFailed(Exception):
    """A failure that the model is told of. `outcome` is what it gets, or what becomes that."""

    def __init__(self, text: str, outcome: Any) -> None:
        super().__init__(text)
        self.outcome = outcome


class Withdrawal(Exception):
    """Mixed into an engine's control flow by which a step that is held gives its start up."""


def _would_be_lost(kind: type[Halted]) -> bool:
    if kind is Rejected:  # a model or an error handler may take the branch for a refusal
        catchers = graphs.catchers()
        return catchers.retries and not catchers.tells_model
    return kind in (Stopped, SkipRemaining) and any(graphs.catchers())


@cache
def _steering(kind: type[Halted], control_flow: type[Exception]) -> type[Halted]:
    """It reads and pickles as `kind` does."""
    members = {"__module__": kind.__module__, "__reduce__": lambda self: (kind, self.args)}
    return type(kind.__name__, (kind, control_flow), members)


def leaves(error: BaseException) -> list[BaseException]:
    """The exception itself or, of a group, all that it holds."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in leaves(member)]
    return [error]


def is_only(error: BaseException | None, kind: type[BaseException]) -> bool:
    """`isinstance` that looks into the group that a `TaskGroup` puts around an exception."""
    return error is not None and all(isinstance(leaf, kind) for leaf in leaves(error))


def steers(error: BaseException) -> bool:
    """Whether it is an engine's control flow, or Python's, and so no failure of a step."""
    return any(not isinstance(leaf, Exception) or _is(leaf, _STEERING) for leaf in leaves(error))


def suspends(error: BaseException | None) -> bool:
    return error is not None and all(_is(leaf, _SUSPENSIONS) for leaf in leaves(error))


def behind(error: BaseException) -> Iterator[BaseException]:
    """The exception, and all those that it was made of or raised over."""
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (found := pending.pop()) is not None and id(found) not in seen:
            seen.add(id(found))
            yield found
            pending += [found.__cause__, found.__context__, *leaves(found)]


def _is(error: BaseException, kinds: set[tuple[str, str]]) -> bool:
    if isinstance(error, Halted):
        return False
    if vars(error).get("_langgraph_invalid_resume"):  # its interrupt is still to be answered
        return True
    names = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__)
    return not kinds.isdisjoint(names)
