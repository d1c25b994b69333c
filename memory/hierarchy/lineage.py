"""Which patterns were learned from which keys."""

from collections import deque
from collections.abc import Callable, Iterator

from habitus.memory.hierarchy.records import CHILDREN, PATTERNS, Pattern, parent_id
from habitus.memory.kernel.view import View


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
