"""A process log, whatever format it came in, and what its readers share.

Times are microseconds since 1970.
"""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.steps import StepEffect

Status = Literal["COMPLETED", "FAILED", "CANCELLED"]
Value = bool | float | str
DEFAULT_ROLE = "default"
NOBODY = "unknown"  # the one user of a log that names no actor
NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none"})
SECOND = 1_000_000

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_INVISIBLE = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0), 0x200B, 0xFEFF])
_SPACES = dict.fromkeys(map(ord, "\t\n\u00a0\u202f"), " ")
_SURROGATES = dict.fromkeys(range(0xD800, 0xE000), "\ufffd")
_NORMAL = _INVISIBLE | _SPACES | _SURROGATES

_NOT_SPACE = re.compile(r"\S")
_LONGEST_MESSAGE = 500


@dataclass(frozen=True)
class Options:
    """What the user said about a log: the names of columns, and how its values are written.

    With `attributes` of None, the columns that look like attributes are taken.
    """

    case: str | None = None
    step: str | None = None
    time: str | None = None
    actor: str | None = None
    role: str | None = None
    lifecycle: str | None = None
    day_first: bool | None = None
    time_format: str | None = None
    attributes: tuple[str, ...] | None = None
    decimal_mark: str | None = None
    outcome: str | None = None
    error: str | None = None
    attempt: str | None = None
    start: str | None = None
    end: str | None = None
    duration: str | None = None
    dependency: str | None = None
    effect: str | None = None


class StepEvent(NamedTuple):
    """What became of a step, in the formats that tell: an outcome, or another attempt.

    The fields after `tokens` are never emitted. An outcome that `is_timed` happened at its `time`;
    any other is only placed there. `result` stands for what the step returned.
    """

    type: Literal["step-started", "step-failed", "step-completed"]
    time: int
    attempt: int
    error: Json | None = None
    tokens: float | None = None
    is_timed: bool = True
    is_permanent: bool = False
    result: str | None = None


@dataclass(slots=True)
class Step:
    """`plugin` is the dependency that it calls, and then `name` is `<plugin>_<action>`.

    `digest` stands for its arguments: calls with equal ones have the same. A step whose actor is
    not known has `NOBODY`, and no role: it is on nobody's path.
    """

    case: str
    name: str
    actor: str
    role: str
    time: int
    attempt: int = 1
    later_events: tuple[StepEvent, ...] = ()
    plugin: str | None = None
    effect: StepEffect | None = None
    digest: str | None = None


class Ending(NamedTuple):
    """How a case ended, in the formats that tell. No status means that it is still running."""

    status: Status | None
    time: int
    actor: str


@dataclass
class Log:
    """`steps` are in file order. `events` counts all that were read, the skipped ones too.

    `unowned` has the cases of each step that was skipped for want of an actor.
    `attributes` are by name and then by case, and `left_out` says why other columns are none.
    `columns` are the names of all, and `matches` the one that each `--attribute` means.
    `unread_outcomes` is the option that would read a column that seems to have the steps'.
    """

    steps: list[Step] = field(default_factory=list)
    endings: dict[str, Ending] = field(default_factory=dict)
    cases: set[str] = field(default_factory=set)
    unowned: dict[str, set[str]] = field(default_factory=dict)
    events: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    attributes: dict[str, dict[str, Value]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    columns: dict[str, None] = field(default_factory=dict)
    matches: dict[str, str] = field(default_factory=dict)
    unread_outcomes: str | None = None
    workflows: dict[str, str] = field(default_factory=dict)  # of the cases that are traces

    def is_anonymous(self) -> bool:
        return not any(step.role for step in self.steps)

    def step_names(self) -> set[str]:
        return {step.name for step in self.steps}.union(self.unowned)


@lru_cache(maxsize=1 << 16)
def normalise(text: str) -> str:
    """One spelling for names that look alike. The cache also makes repeats share their memory."""
    return unicodedata.normalize("NFC", _COLOUR.sub("", text).translate(_NORMAL)).strip()


def loosely(header: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def listed(headers: Iterable[str]) -> str:
    columns = [normalise(column)[:40] for column in headers if column.strip()]
    return ", ".join(columns[:30]) + (", ..." if len(columns) > 30 else "")


class CutShort(HabitusError):
    """The last line of JSON Lines has no end, and is not JSON."""


def json_values(text: str, name: str) -> Iterator[Any]:
    """One JSON value, or several in a row as in JSON Lines."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            kind = HabitusError if "\n" in text[start.start() :] else CutShort
            raise kind(f"{name}, line {error.lineno}: not JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise HabitusError(
                f"{name}: a number is too long, or the JSON too deeply nested"
            ) from None
        yield value


def dig(record: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    if isinstance(record, dict) and path in record:
        return record[path]
    for key in path.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def text_at(record: Any, *paths: str) -> str:
    """The first text or number found at one of the paths, or nothing."""
    for path in paths:
        value = dig(record, path)
        if isinstance(value, str | int | float) and (text := normalise(str(value))):
            return text
    return ""


def error_of(code: str, message: str) -> dict[str, str]:
    fields = {"code": code[:100], "message": message[:_LONGEST_MESSAGE]}
    return {key: value for key, value in fields.items() if value}


def digest_of(value: Any) -> str:
    """The same for equal JSON values, in whatever order their keys are."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
