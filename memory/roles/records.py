"""A role's entries and patterns, as they are stored."""

from bisect import bisect_right
from typing import Any, Literal
from urllib.parse import unquote

import msgspec

from habitus.memory.kernel.context import View
from habitus.memory.kernel.tables import Record, StoredStruct, Table, compound
from habitus.memory.uows import Trace
from habitus.memory.values import memory_key
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.outputs import ContextType
from habitus.schemas.policy import Policy

GLOBAL = "GLOBAL"
BLUEPRINT = ""  # the blueprint's group. A playbook's is its actor's id, which is never empty.

Values = dict[str, bool]  # some values of one key, by digest: whether each is toxic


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
    # Of the blueprint's, once its rivals have been read: none has more holders than this.
    rival_holders: int | None = None

    @property
    def group(self) -> str:
        return self.context_id if self.context_type == "ACTOR" else BLUEPRINT

    @property
    def confidence_score(self) -> float:
        return self.successes / (self.successes + self.failures + 1)


class Pattern(Record):
    """A key with a value. Its counts are the sums over those who hold it.

    `failures` also has those of actors who relied on the blueprint's copy without holding it.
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
    review: Literal["pending", "rejected"] | None = None  # of a promotion that needs approval

    strikes: int = 0  # the toxic UOWs that were traced to it
    toxic_uow: str | None = None  # the latest of them
    quarantined_at: int | None = None
    blamed: bool = False  # in quarantine on its own account, not only through a parent
    toxic_parents: list[str] = msgspec.field(default_factory=list)

    # What its teachers were shown of each parent. A purged value stays toxic here. A parent is
    # missing if version 0.1.0 stored it, and has no values while its own role is being asked.
    shown: dict[str, Values] = msgspec.field(default_factory=dict)

    # Jobs, which matter only until they are done: the last quarantine that went through it, and
    # the last of any kind that was waiting when it was blamed.
    taken_by: str | None = None
    blamed_after: str | None = None

    @property
    def id(self) -> str:
        return derive(self.key, self.digest)

    @property
    def is_toxic(self) -> bool:
        return self.quarantined_at is not None

    def has_reached_threshold(self, policy: Policy) -> bool:
        return self.voters >= policy.promotion_actors or (
            self.votes >= policy.promotion_executions and self.voters >= policy.promotion_min_actors
        )


class Holder(Record):
    actor_id: str


class Child(Record):
    key: str
    digest: str


class Heir(Record):
    role_id: str


class ActorView(StoredStruct):
    """What one actor's checkouts of a UOW showed, by key."""

    digests: dict[str, str] = msgspec.field(default_factory=dict)
    actions: dict[str, str] = msgspec.field(default_factory=dict)  # of the `rule:` keys
    whole: bool = False  # the limit cut nothing off


class CheckedOut(Record):
    """Kept until the UOW ends, by when the values may have changed."""

    key: str
    sights: dict[str, ActorView] = msgspec.field(default_factory=dict)  # by actor, the latest last
    pieces: int = 0  # of earlier checkouts: rows of the same key, each in the group of its number
    piece: int = 0  # that number


class Reliance(Record):
    """What a UOW's `used_memory` stood for when it ended, in case it is flagged later."""

    key: str
    traces: list[Trace]
    # By key, where checkouts showed the UOW another digest than the trace has, or nothing.
    shown_instead: dict[str, str | None] = msgspec.field(default_factory=dict)


class ArchivedEntry(Record):
    entry: Entry
    archived_at: int
    parents: list[str] = msgspec.field(default_factory=list)
    question: tuple[str, str] | None = None
    shown: dict[str, list[str]] = msgspec.field(default_factory=dict)  # digests, by parent


ENTRIES = Table("entry", Entry)  # grouped by actor, or BLUEPRINT
PATTERNS = Table("pattern", Pattern)  # by digest, grouped by key
HOLDERS = Table("holder", Holder)  # by actor, grouped by pattern id
CHILDREN = Table("child", Child)  # by pattern id, grouped by `parent_id`
HEIRS = Table("heir", Heir)  # other roles that learned from a key: by role, grouped by key
CHECKOUTS = Table("checkout", CheckedOut)  # by user and UOW, as are reliances
RELIANCES = Table("reliance", Reliance)
ARCHIVE = Table("archived_entry", ArchivedEntry)  # by `Entry.group`, grouped by key


def parent_id(role_id: str, key: str) -> str:
    return compound(role_id, key)


def split_parent(parent: str) -> tuple[str, str]:
    """The role and the key of a `parent_id`."""
    role_id, key = parent.split("/")
    return unquote(role_id), unquote(key)


def keys_after(view: View, table: Table[Any], group: str, after: str, most: int) -> list[str]:
    """A page of a group's keys, at a cost that does not depend on the others once it is cached."""
    keys = view.state.keys(view.bucket(table, group))
    start = bisect_right(keys, after)
    return keys[start : start + most]


def pattern_of(view: View, entry: Entry) -> Pattern:
    pattern = view.get(PATTERNS, entry.digest, entry.key)
    assert pattern is not None, "a pattern outlives its entries"
    return pattern


def blueprint_copy(view: View, pattern: Pattern) -> Entry | None:
    entry = view.get(ENTRIES, pattern.key, BLUEPRINT)
    return entry if entry is not None and entry.digest == pattern.digest else None


def visible(view: View, actor_id: str | None, key: str) -> Entry | None:
    """The entry that the actor would be shown. With no actor it is what a newcomer would."""
    for group in (actor_id, BLUEPRINT) if actor_id else (BLUEPRINT,):
        entry = view.get(ENTRIES, key, group)
        if entry is not None and not pattern_of(view, entry).is_toxic:
            return entry
    return None


def has_toxic_value(view: View, key: str) -> bool:
    return any(pattern.is_toxic for pattern in view.scan(PATTERNS, key))


def is_only_toxic(view: View, actor_id: str | None, key: str) -> bool:
    """For lineage whose values are unknown: the key has a toxic one, and shows the actor none."""
    return visible(view, actor_id, key) is None and has_toxic_value(view, key)


def patterns_named(view: View, key: str, digest: str | None = None) -> list[Pattern]:
    """The values of a key that an admin means. Raises `Refusal` if there is none."""
    if digest is not None and (pattern := view.get(PATTERNS, digest, memory_key(key))):
        return [pattern]
    patterns = view.scan(PATTERNS, memory_key(key))
    if not patterns:
        raise Refusal("not_found", "key: this role remembers no such key")
    if digest is not None:
        raise Refusal("not_found", "digest: this key has no such value")
    return patterns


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
