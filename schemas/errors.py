"""Errors that are meant for a person to read."""

from traceback import extract_tb
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pydantic import ValidationError

Reason = Literal[
    "malformed",
    "invalid_event",
    "too_large",
    "invalid_rule",
    "invalid_procedure",
    "private_data",
    "unknown_request",
    "not_found",
    "forbidden",
    "internal_error",
]
# The header of an empty record that stands for one which could not be read: "<reason>:<detail>".
# No publisher can set it, since no bytes decode to a lone surrogate.
UNREADABLE = "\ud800unreadable"


class HabitusError(Exception):
    """Bad usage or input. The message is one line that names the cause."""


class Unavailable(HabitusError):
    """A service did not answer. The same call may work later."""


class Misconfigured(Unavailable):
    """A service will not take our settings. Whatever starts stops; what is running waits."""


class Refusal(HabitusError):
    """An event is refused: it changes no state and becomes a dead letter.

    `detail` names the field and the fault. It never quotes a value from `data`.
    """

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason
        self.detail = detail


def describe(error: "ValidationError", within: str = "") -> str:
    """One line that names each faulty field, without the values that it held."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False)[:5]:
        place = ".".join(str(part)[:80] for part in (within, *fault["loc"]) if part != "")
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = "unknown key"
        faults.append(f"{place}: {message}" if place else message)
    return "; ".join(faults)


def blame(error: Exception) -> Refusal:
    """Where a bug struck. The exception's message is left out, since it may quote `data`."""
    frame = extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
    return Refusal("internal_error", f"{type(error).__name__} in {frame.name} ({place})")
