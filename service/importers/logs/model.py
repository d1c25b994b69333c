"""A process log, whatever format it came in. Times are microseconds since 1970."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

Status = Literal["COMPLETED", "FAILED", "CANCELLED"]
DEFAULT_ROLE = "default"
SECOND = 1_000_000

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_INVISIBLE = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0), 0x200B, 0xFEFF])
_SPACES = dict.fromkeys(map(ord, "\t\n\u00a0\u202f"), " ")
_SURROGATES = dict.fromkeys(range(0xD800, 0xE000), "\ufffd")
_TIDY = _INVISIBLE | _SPACES | _SURROGATES


@dataclass(frozen=True)
class Options:
    """What the user said about a log: the names of columns, and how its dates are written."""

    case: str | None = None
    step: str | None = None
    time: str | None = None
    actor: str | None = None
    role: str | None = None
    lifecycle: str | None = None
    day_first: bool | None = None
    time_format: str | None = None


class Sequel(NamedTuple):
    """What became of a step, in the formats that tell: an outcome, or another attempt."""

    type: Literal["step-started", "step-failed", "step-completed"]
    time: int
    attempt: int
    error: dict[str, str] | None = None


@dataclass(slots=True)
class Step:
    case: str
    name: str
    actor: str
    role: str
    time: int
    attempt: int = 1
    sequels: tuple[Sequel, ...] = ()


class Ending(NamedTuple):
    """How a case ended, in the formats that tell. No status means that it is still running."""

    status: Status | None
    time: int
    actor: str


@dataclass
class Log:
    """`steps` are in file order. `events` counts all that were read, the skipped ones too.

    `unowned` has the cases of each step that was skipped for want of an actor.
    """

    steps: list[Step] = field(default_factory=list)
    endings: dict[str, Ending] = field(default_factory=dict)
    cases: set[str] = field(default_factory=set)
    unowned: dict[str, set[str]] = field(default_factory=dict)
    events: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)

    def step_names(self) -> set[str]:
        return {step.name for step in self.steps}.union(self.unowned)


@lru_cache(maxsize=1 << 16)
def tidy(text: str) -> str:
    """One spelling for names that look alike. The cache also makes repeats share their memory."""
    return unicodedata.normalize("NFC", _COLOUR.sub("", text).translate(_TIDY)).strip()
