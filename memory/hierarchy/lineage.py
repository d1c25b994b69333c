"""Which patterns were learned from which keys."""

from collections import deque
from collections.abc import Callable, Iterator

from habitus.memory.hierarchy.letters import Disinherited, Inherited
from habitus.memory.hierarchy.records import (
    CHILDREN,
    PATTERNS,
    Child,
    Pattern,
    parent_id,
    split_parent,
)
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.view import View


def set_parents(turn: Turn, pattern: Pattern, parents: list[str]) -> None:
    """The pattern must be editable."""
    before, after = set(pattern.parents), set(parents)
    for parent in pattern.parents:
        if parent not in after:
            _unlink(turn, pattern, parent)
    for parent in parents:
        if parent not in before:
            turn.put(CHILDREN, Child(key=pattern.key, digest=pattern.digest), pattern.id, parent)
    pattern.parents = parents


def begin(turn: Turn, pattern: Pattern, parents: list[str], actor_id: str | None) -> None:
    """Give a new pattern its parents. Other roles are told, since only they see them go bad."""
    set_parents(turn, pattern, parents)
    foreign: dict[str, list[str]] = {}
    for role_id, key in map(split_parent, parents):
        if role_id != turn.owner:
            foreign.setdefault(role_id, []).append(key)
    for role_id, keys in foreign.items():
        child = (pattern.key, pattern.digest)
        letter = Inherited(role_id=turn.owner, actor_id=actor_id, keys=keys, child=child)
        turn.tell_role(role_id, letter)


def _unlink(turn: Turn, pattern: Pattern, parent: str) -> None:
    turn.delete(CHILDREN, pattern.id, parent)
    role_id, key = split_parent(parent)
    if role_id != turn.owner and not turn.count(CHILDREN, parent):
        turn.tell_role(role_id, Disinherited(role_id=turn.owner, key=key))


def children(view: View, parent: str) -> list[Pattern]:
    """The patterns that were only ever taught by UOWs that used the parent key."""
    return view.get_many(PATTERNS, [(c.digest, c.key) for c in view.scan(CHILDREN, parent)])


def descent(
    view: View, parent: str, follow: Callable[[Pattern], bool] = lambda _: True
) -> Iterator[tuple[str, Pattern]]:
    """Each (parent, child) below a key, nearest first, descending where `follow` allows."""
    parents, visited = deque([parent]), {parent}
    while parents:
        parent = parents.popleft()
        for child in children(view, parent):
            if follow(child) and (next_parent := parent_id(view.owner, child.key)) not in visited:
                visited.add(next_parent)
                parents.append(next_parent)
            yield parent, child
