"""The log of one run of a process."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_ROTATE_BYTES = 10 * 1024 * 1024
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# From the most telling kind of line to the least. Maven states its cause first, others last.
_CAUSES = (
    (re.compile(r"^habitus: (.+)", re.MULTILINE), -1),
    (re.compile(r"^\[ERROR\] (.+)", re.MULTILINE), 0),
    (re.compile(r"(.*Address (?:already )?in use.*)", re.IGNORECASE), -1),
    (re.compile(r"^Error occurred during initialization of VM\n(.+)", re.MULTILINE), -1),
    (re.compile(r"^(.+)\nError: Could not create the Java Virtual Machine", re.MULTILINE), -1),
    (re.compile(r"^Caused by: (.+)", re.MULTILINE), -1),
    (re.compile(r"(?:FATAL|PANIC|error): +(.+)"), -1),
    (re.compile(r"^([\w.$]*(?:Error|Exception)\b.*)", re.MULTILINE), -1),
    (re.compile(r"^(\S.*)", re.MULTILINE), -1),
)


@dataclass(frozen=True)
class Log:
    path: Path
    start: int

    @classmethod
    def begin(cls, path: Path) -> Self:
        size = path.stat().st_size if path.exists() else 0
        if size > _ROTATE_BYTES:
            path.replace(path.with_suffix(".log.1"))
            size = 0
        return cls(path, size)

    def text(self) -> str:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return _COLOUR.sub("", file.read().decode(errors="replace"))

    def cause(self) -> str:
        """The line that best says why the run failed."""
        text = self.text()
        for pattern, which in _CAUSES:
            if lines := pattern.findall(text):
                return _shortened(lines[which].strip())
        return "it wrote nothing"


def _shortened(line: str) -> str:
    """A long line loses its middle: a chain of causes ends in the one that matters."""
    return line if len(line) <= 400 else f"{line[:150]} ... {line[-245:]}"
