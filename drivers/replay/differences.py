"""How a verification words what it finds."""

from typing import Any, Literal, NamedTuple


class Difference(NamedTuple):
    """A row is `missing` from the live state, or `extra` in it. No value is quoted.

    The record that a row of `seen` names may have been applied `twice`, or have had another
    `dropped` as its repeat though it was never applied.
    """

    fault: Literal["differs", "missing", "extra", "twice", "dropped"]
    tenant: str
    kind: str
    owner: str
    group: str
    key: str
    fields: list[str]


def seen_difference(fingerprint: bytes, live: Any, rebuilt: Any) -> Difference:
    """Of two named tuples, one may be None. Its `group` says where the record is in the log."""
    row = live or rebuilt
    place = "", "seen", getattr(row, "lane", ""), f"{row.topic}@{row.offset}", fingerprint.hex()
    if live is None or rebuilt is None:
        return Difference("missing" if live is None else "extra", *place, [])
    fields = [name for name in live._fields if getattr(live, name) != getattr(rebuilt, name)]
    return Difference("differs", *place, fields)
