"""What roles remember, who taught it, and what a quarantine would take. No read is an access."""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cache
from typing import Any

from habitus.memory.kernel.context import Reader, View
from habitus.memory.roles import lineage
from habitus.memory.roles.ancestry import Foresight
from habitus.memory.roles.backlog import is_spreading
from habitus.memory.roles.checkout import effective_memory, show_memory
from habitus.memory.roles.records import (
    ARCHIVE,
    BLUEPRINT,
    ENTRIES,
    HEIRS,
    HOLDERS,
    PATTERNS,
    Entry,
    Pattern,
    blueprint_copy,
    patterns_named,
)
from habitus.memory.roles.shown import (
    PatternStatus,
    ShownEntry,
    ShownPattern,
    entry_shown,
    pattern_shown,
    progress,
    status_of,
)
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.teaching import TEACHERS, held_use, use_key
from habitus.memory.uows import RuleUse
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError


@dataclass(frozen=True, slots=True)
class Promoted:
    role_id: str
    key: str
    value: Any
    actors: int
    executions: int


@dataclass(frozen=True, slots=True)
class Census:
    personal_entries: dict[str, int]  # by role
    promoted: list[Promoted]


def census(reader: Reader) -> Census:
    promoted = []
    foresight = cache(lambda role_id: Foresight(reader.view(role_id), thorough=True))
    for role_id, entry in reader.rows(ENTRIES, group=BLUEPRINT):
        pattern = reader.view(role_id).get(PATTERNS, entry.digest, entry.key)
        if pattern is not None and not foresight(role_id).hides(pattern):
            promoted.append(
                Promoted(role_id, entry.key, entry.value, pattern.holders, pattern.votes)
            )
    return Census(reader.counts(HOLDERS), promoted)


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
    foresight = Foresight(reader.view(role_id), thorough=True)
    return [
        entry_shown(role_id, entry, is_toxic=foresight.hides(pattern))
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
    stored = [pattern for _, pattern in reader.rows(PATTERNS, owner=role_id)]
    if is_spreading(view):  # so that foresight does not load them one by one
        view.get_many(PATTERNS, [(pattern.digest, pattern.key) for pattern in stored])
    foreseen = map(Foresight(view, thorough=True).foreseen, stored)
    found = [(pattern, (pattern.key, pattern.digest) in shared) for pattern in foreseen]
    found = [(p, up) for p, up in found if status in (None, status_of(p, promoted=up))]
    found.sort(key=lambda item: (-progress(view.policy, item[0]), -item[0].holders))
    return [pattern_shown(view.policy, role_id, p, promoted=up) for p, up in found[offset:][:limit]]


def archive(
    reader: Reader, role_id: str, *, actor_id: str | None = None, limit: int, offset: int = 0
) -> list[ShownEntry]:
    rows = reader.rows(ARCHIVE, owner=role_id, key=actor_id, limit=limit, offset=offset)
    return [entry_shown(role_id, old.entry, archived_at=old.archived_at) for _, old in rows]


@dataclass(frozen=True, slots=True)
class Taught:
    pattern: ShownPattern
    teachers: list[ShownEntry]  # the earliest first


@dataclass(frozen=True, slots=True)
class UserRule:
    user_id: str
    rule_id: str
    name: str | None


@dataclass(frozen=True, slots=True)
class Preview:
    """What a quarantine would newly hide or disable. `derived` may be in other roles."""

    entries: list[ShownEntry]
    derived: list[ShownPattern]
    rules: list[UserRule]


@dataclass(frozen=True, slots=True)
class Explanation:
    role_id: str
    key: str
    values: list[Taught]  # the most widely held first
    quarantine_would_take: Preview


def explain(reader: Reader, role_id: str, key: str, digest: str | None = None) -> Explanation:
    """Raises `Refusal` if the role has no such key, or the key no such value."""
    view = reader.view(role_id)
    foreseen = map(Foresight(view, thorough=True).foreseen, patterns_named(view, key, digest))
    named = sorted(foreseen, key=lambda pattern: -pattern.holders)
    values = [
        Taught(
            _shown(view, pattern),
            [entry_shown(role_id, e, is_toxic=pattern.is_toxic) for e in _teachers(view, pattern)],
        )
        for pattern in named
    ]
    return Explanation(role_id, named[0].key, values, _preview(reader, view, named))


def _preview(reader: Reader, home: View, named: list[Pattern]) -> Preview:
    first = [(home, pattern) for pattern in named if not pattern.is_toxic]
    derived = _derived(reader, first)
    return Preview(
        entries=[
            entry_shown(view.owner, entry)
            for view, pattern in first + derived
            for entry in (blueprint_copy(view, pattern), *_teachers(view, pattern))
            if entry is not None
        ],
        derived=[_shown(view, pattern) for view, pattern in derived],
        rules=[rule for view, pattern in first for rule in _rules(reader, view.owner, pattern)],
    )


def _derived(reader: Reader, first: list[tuple[View, Pattern]]) -> list[tuple[View, Pattern]]:
    """Walks as a quarantine does: down the role, and on to the heirs of each value it hides."""
    taken = {(view.owner, pattern.id) for view, pattern in first}
    found: list[tuple[View, Pattern]] = []
    toxic: defaultdict[str, lineage.Digests] = defaultdict(dict)  # as each role would hear of it
    walks = deque(
        (role_id, lineage.digests_of(view.owner, [pattern for _, pattern in first]))
        for view, pattern in first[:1]
        for role_id in (view.owner, *_heirs(view, pattern))
    )
    while walks:
        role_id, start = walks.popleft()
        view = reader.view(role_id)
        for _, child, falls in lineage.descent(view, start, toxic[role_id]):
            if falls and not child.is_toxic and (role_id, child.id) not in taken:
                taken.add((role_id, child.id))
                found.append((view, child))
                hidden = lineage.digests_of(role_id, [child])
                walks += [(heir, hidden) for heir in _heirs(view, child)]
    return found


def _heirs(view: View, pattern: Pattern) -> list[str]:
    return [heir.role_id for heir in view.scan(HEIRS, pattern.key)]


def _teachers(view: View, pattern: Pattern) -> list[Entry]:
    places = [(pattern.key, holder) for holder in view.keys(HOLDERS, pattern.id)]
    return sorted(view.get_many(ENTRIES, places), key=lambda entry: entry.created_at)


def _rules(reader: Reader, role_id: str, pattern: Pattern) -> list[UserRule]:
    if not pattern.key.startswith("rule:"):
        return []
    use = RuleUse(role_id=role_id, key=pattern.key, action=pattern.value["action"])
    users = sorted(teacher.user_id for _, teacher in reader.rows(TEACHERS, group=use_key(use)))
    return [
        UserRule(user_id, rule.id, rule.name)
        for user_id in users
        for rule in own_rules(reader.view(user_id)).about(use.key)
        if rule.status == "active" and held_use(rule) == use
    ]


def _shown(view: View, pattern: Pattern) -> ShownPattern:
    promoted = blueprint_copy(view, pattern) is not None
    return pattern_shown(view.policy, view.owner, pattern, promoted=promoted)
