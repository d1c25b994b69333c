"""A role's entries and patterns, as they are stored."""

from typing import Any

import msgspec

from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.kernel.view import View
from habitus.memory.uows import Trace
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive
from habitus.schemas.outputs import ContextType

GLOBAL = "GLOBAL"
BLUEPRINT = ""  # the blueprint's group. A playbook's is its actor's id, which is never empty.


class Entry(Record):
    """One actor's copy of a pattern, or the blueprint's."""

    context_type: ContextType
    context_id: str
    key: str
    value: Any
    digest: str
    created_at: int
    last_accessed_at: int
    successes: int = 0
    failures: int = 0
    votes: int = 0  # the executions that count toward promotion
    is_toxic: bool = False

    @property
    def group(self) -> str:
        return self.context_id if self.context_type == "ACTOR" else BLUEPRINT

    @property
    def confidence_score(self) -> float:
        return self.successes / (self.successes + self.failures + 1)


class Pattern(Record):
    """A key with a value. Its counts are the sums over those who hold it.

    Whether a pattern is toxic is decided here; its entries follow, a page at a time.
    """

    key: str
    digest: str
    value: Any = None
    holders: int = 0
    voters: int = 0
    votes: int = 0
    successes: int = 0
    failures: int = 0

    parents: list[str] = msgspec.field(default_factory=list)  # as from `parent_id`
    question: tuple[str, str] | None = None  # the step pattern and field of a `rule:` key

    strikes: int = 0
    quarantined_at: int | None = None
    blamed: bool = False  # a toxic UOW led here, not only through a parent
    toxic_parents: list[str] = msgspec.field(default_factory=list)

    @property
    def id(self) -> str:
        return derive(self.key, self.digest)

    @property
    def is_toxic(self) -> bool:
        return self.quarantined_at is not None


class Holder(Record):
    actor_id: str


class Child(Record):
    key: str
    digest: str


class Heir(Record):
    role_id: str


class Reliance(Record):
    """What a UOW's `used_memory` stood for when it ended, in case it is flagged later."""

    key: str
    traces: list[Trace]


class ArchivedEntry(Record):
    entry: Entry
    archived_at: int
    parents: list[str] = msgspec.field(default_factory=list)
    question: tuple[str, str] | None = None


ENTRIES = Table("entry", Entry)  # grouped by actor, or BLUEPRINT
PATTERNS = Table("pattern", Pattern)  # by digest, grouped by key
HOLDERS = Table("holder", Holder)  # by actor, grouped by pattern id
CHILDREN = Table("child", Child)  # by pattern id, grouped by `parent_id`
HEIRS = Table("heir", Heir)  # other roles that learned from a key: by role, grouped by key
RELIANCES = Table("reliance", Reliance)
ARCHIVE = Table("archived_entry", ArchivedEntry)  # placed as ENTRIES are


def parent_id(role_id: str, key: str) -> str:
    return compound(role_id, key)


def pattern_of(view: View, entry: Entry) -> Pattern:
    pattern = view.get(PATTERNS, entry.digest, entry.key)
    assert pattern is not None, "a pattern outlives its entries"
    return pattern


def blueprint_copy(view: View, pattern: Pattern) -> Entry | None:
    entry = view.get(ENTRIES, pattern.key, BLUEPRINT)
    return entry if entry is not None and entry.digest == pattern.digest else None


def show_entry(role_id: str, entry: Entry) -> Json:
    """The fields of its `memory-changed`."""
    return {
        "role_id": role_id,
        "context_type": entry.context_type,
        "context_id": entry.context_id,
        "key": entry.key,
        "value": entry.value,
        "confidence_score": entry.confidence_score,
    }
