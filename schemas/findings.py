"""What `habitus doctor` and `habitus migrate` find in a deployment, each with its cure."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from habitus.schemas.errors import HabitusError

Level = Literal["ok", "note", "unchecked", "warning", "fault"]
_COMMAND_COLUMNS = 65  # with its indent and its backslash, a line fits in 80


@dataclass(frozen=True)
class Finding:
    """`check` is for programs, and `run_in` is where `commands` are to be pasted."""

    check: str
    level: Level
    text: str
    cure: str | None = None
    commands: Sequence[str] = ()
    run_in: Literal["sh", "psql", "redis-cli"] = "sh"


class Blocked(HabitusError):
    """Someone else must act first. The findings say what to ask for."""

    def __init__(self, message: str, findings: Sequence[Finding]) -> None:
        super().__init__(message)
        self.findings = findings


def folded(parts: Iterable[str], indent: str = "", ending: str = " \\") -> str:
    """One command, on lines that a shell joins again. No part is split."""
    glued = " ".join(part.replace(" ", "\0") for part in parts)
    lines = textwrap.wrap(
        glued,
        _COMMAND_COLUMNS,
        initial_indent=indent,
        subsequent_indent=f"{indent}  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return f"{ending}\n".join(lines).replace("\0", " ")


def listed(names: Iterable[object], most: int = 4) -> str:
    words = list(map(str, names))
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{round(count, 1):g} {unit}"
