"""What roles remember, for those who govern them. Reading here is never an access."""

from dataclasses import dataclass

from habitus.memory.hierarchy.checkout import effective_memory, show_memory
from habitus.memory.hierarchy.records import ARCHIVE, BLUEPRINT, ENTRIES, HOLDERS, PATTERNS
from habitus.memory.hierarchy.shown import (
    PatternStatus,
    ShownEntry,
    ShownPattern,
    entry_shown,
    pattern_shown,
    progress,
    status_of,
)
from habitus.memory.kernel.view import Reader
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError


@dataclass(frozen=True, slots=True)
class Role:
    role_id: str
    personal_entries: int
    blueprint_entries: int
    patterns: int
    archived_entries: int


def roles(reader: Reader, *, limit: int, offset: int = 0) -> list[Role]:
    entries, personal = reader.counts(ENTRIES), reader.counts(HOLDERS)
    patterns, archived = reader.counts(PATTERNS), reader.counts(ARCHIVE)
    return [
        Role(
            role_id=role_id,
            personal_entries=personal.get(role_id, 0),
            blueprint_entries=entries.get(role_id, 0) - personal.get(role_id, 0),
            patterns=patterns.get(role_id, 0),
            archived_entries=archived.get(role_id, 0),
        )
        for role_id in sorted({*patterns, *archived})[offset:][:limit]
    ]


def memory(reader: Reader, role_id: str, actor_id: str | None, limit: int | None = None) -> Json:
    """What a checkout would show. With no actor it is what a newcomer would be shown."""
    view = reader.view(role_id)
    most = view.policy.checkout_limit if limit is None else limit
    return show_memory(effective_memory(view, actor_id, most))


def entries(
    reader: Reader,
    role_id: str,
    *,
    actor_id: str | None = None,
    blueprint: bool = False,
    limit: int,
    offset: int = 0,
) -> list[ShownEntry]:
    """The blueprint and then each playbook, or only the one asked for. Toxic entries too."""
    if blueprint and actor_id is not None:
        raise HabitusError("ask for the blueprint or for an actor's playbook, not for both")
    group = BLUEPRINT if blueprint else actor_id
    rows = reader.rows(ENTRIES, owner=role_id, group=group, limit=limit, offset=offset)
    held = reader.view(role_id).get_many(PATTERNS, [(e.digest, e.key) for _, e in rows])
    return [
        entry_shown(role_id, entry, is_toxic=pattern.is_toxic)
        for (_, entry), pattern in zip(rows, held, strict=True)
    ]


def patterns(
    reader: Reader,
    role_id: str,
    *,
    status: PatternStatus | None = None,
    limit: int,
    offset: int = 0,
) -> list[ShownPattern]:
    """The furthest toward promotion first. To order them it reads all of the role's patterns."""
    view = reader.view(role_id)
    shared = {(entry.key, entry.digest) for entry in view.scan(ENTRIES, BLUEPRINT)}
    found = [(p, (p.key, p.digest) in shared) for _, p in reader.rows(PATTERNS, owner=role_id)]
    found = [(p, up) for p, up in found if status in (None, status_of(p, promoted=up))]
    found.sort(key=lambda item: (-progress(view.policy, item[0]), -item[0].holders))
    return [pattern_shown(view.policy, role_id, p, promoted=up) for p, up in found[offset:][:limit]]


def archive(
    reader: Reader, role_id: str, *, actor_id: str | None = None, limit: int, offset: int = 0
) -> list[ShownEntry]:
    rows = reader.rows(ARCHIVE, owner=role_id, key=actor_id, limit=limit, offset=offset)
    return [entry_shown(role_id, old.entry, archived_at=old.archived_at) for _, old in rows]
