"""Who taught a key, and what quarantining it would take along."""

from collections import defaultdict, deque
from dataclasses import dataclass

from habitus.memory.hierarchy import lineage
from habitus.memory.hierarchy.records import (
    ENTRIES,
    HEIRS,
    HOLDERS,
    Entry,
    Pattern,
    blueprint_copy,
    patterns_named,
)
from habitus.memory.hierarchy.shown import ShownEntry, ShownPattern, entry_shown, pattern_shown
from habitus.memory.kernel.view import Reader, View
from habitus.memory.rules.book import own_book
from habitus.memory.rules.teaching import TEACHERS, held_use, use_key
from habitus.memory.uows import RuleUse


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
    named = sorted(patterns_named(view, key, digest), key=lambda pattern: -pattern.holders)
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
        for rule in own_book(reader.view(user_id)).about(use.key)
        if rule.status == "active" and held_use(rule) == use
    ]


def _shown(view: View, pattern: Pattern) -> ShownPattern:
    promoted = blueprint_copy(view, pattern) is not None
    return pattern_shown(view.policy, view.owner, pattern, promoted=promoted)
