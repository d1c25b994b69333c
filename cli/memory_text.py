"""Memory as lines for a terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import orjson

from habitus.service import unseen

if TYPE_CHECKING:
    from habitus.memory.roles.shown import RoleKey

_LONGEST_VALUE = 60
# Keys and ids are whatever an engine sent, and a terminal would obey their control characters.
_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], "\ufffd")


def show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def printable(line: str, prose: bool = True) -> str:
    """Only `prose` keeps the joiners and wide spaces that emoji and some scripts need."""
    return "".join(unseen.pieces(line.translate(_CONTROLS), _marked, prose))


def _marked(character: str, count: int) -> str:
    return f"<{unseen.code_point(character, count)}>"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Keys are never cut, so that they can be copied into the next command."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def brief(value: Any) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def fact(key: str, value: Any) -> str:
    """A path's value only repeats its key."""
    return key if key.startswith("path:") else f"{key} = {brief(value)}"


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def names(keys: "list[RoleKey]", role_id: str) -> str:
    return ", ".join(k.key if k.role_id == role_id else f"{k.key} (in {k.role_id})" for k in keys)
