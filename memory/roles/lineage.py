"""Which patterns were learned from which values.

Links are indexed by the parent's key. The child's `shown` says which of its values they concern.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.roles.messages import Disinherited, Inherited
from habitus.memory.roles.records import (
    CHILDREN,
    PATTERNS,
    Child,
    Pattern,
    Values,
    parent_id,
    split_parent,
)

# What is learned whichever of so many values is shown does not rest on any of them.
MOST_VALUES = 16

Digests = dict[str, set[str]]  # by `parent_id`


@dataclass(frozen=True, slots=True)
class Sources:
    """Where a lesson came from: a UOW's `ending` (its user and its id), or else the archive.

    A parent that `shown` leaves out has values that nobody recorded. Those of another role's key
    are known only to that role, so for an ending they are empty.
    """

    parents: list[str] = field(default_factory=list)
    shown: Mapping[str, Values] = field(default_factory=dict)
    actor_id: str | None = None
    ending: tuple[str, str] | None = None
    more: bool = False  # as in `Inherited`


def begin(ctx: HandlerContext, pattern: Pattern, sources: Sources) -> list[str]:
    """Give a new pattern its parents. Returns those that put it in quarantine."""
    if not sources.parents:
        return []
    itself = parent_id(ctx.owner, pattern.key)
    set_parents(ctx, pattern, [parent for parent in sources.parents if parent != itself])
    pattern.shown = {parent: {} for parent in pattern.parents if parent in sources.shown}
    _take_values(ctx, pattern, sources, pattern.parents)
    return [parent for parent in pattern.parents if all_toxic(pattern.shown.get(parent, {}))]


def narrow(ctx: HandlerContext, pattern: Pattern, sources: Sources) -> None:
    """One more teacher leaves the pattern only the parents that it shares with the earlier ones."""
    shared = set(sources.parents)
    set_parents(ctx, pattern, [parent for parent in pattern.parents if parent in shared])
    _take_values(ctx, pattern, sources, [p for p in pattern.parents if p in sources.shown])


def _take_values(
    ctx: HandlerContext, pattern: Pattern, sources: Sources, parents: list[str]
) -> None:
    """Other roles are asked, since only they know what they showed, and see it go bad."""
    messages: dict[str, Inherited] = {}
    own: dict[str, Values] = {}
    for parent in parents:
        role_id, key = split_parent(parent)
        if role_id == ctx.owner:
            if parent in sources.shown:
                own[parent] = sources.shown[parent]
            continue
        if role_id not in messages:
            messages[role_id] = Inherited(
                role_id=ctx.owner,
                actor_id=sources.actor_id,
                keys=[],
                child=(pattern.key, pattern.digest),
                ending=sources.ending,
                more=sources.more,
            )
        messages[role_id].keys.append(key)
        if digests := list(sources.shown.get(parent, ())):
            messages[role_id].digests[key] = digests
    add_values(ctx, pattern, own)
    for role_id, message in messages.items():
        ctx.send_to_role(role_id, message)


def add_values(ctx: HandlerContext, pattern: Pattern, shown: Mapping[str, Values]) -> None:
    """Note what a teacher was shown. A key that showed it nothing is no parent any more."""
    kept = []
    for parent in pattern.parents:
        values, known = shown.get(parent), pattern.shown.get(parent)
        # Where the earlier teachers' values are unknown, a toxic one must not speak for them.
        if values is not None and not (known is None and all_toxic(values)):
            known = pattern.shown.setdefault(parent, {})
            # A value that is here as healthy has been forgiven by a release of this pattern.
            known |= {digest: toxic and known.get(digest, True) for digest, toxic in values.items()}
            if not values or len(known) > MOST_VALUES:
                continue
        kept.append(parent)
    set_parents(ctx, pattern, kept)


def all_toxic(values: Values) -> bool:
    return bool(values) and all(values.values())


def set_parents(ctx: HandlerContext, pattern: Pattern, parents: list[str]) -> None:
    """The pattern must be editable."""
    before, after = set(pattern.parents), set(parents)
    for parent in pattern.parents:
        if parent not in after:
            _unlink(ctx, pattern, parent)
    if new := [parent for parent in parents if parent not in before]:
        pattern_id = pattern.id
        for parent in new:
            ctx.put(CHILDREN, Child(key=pattern.key, digest=pattern.digest), pattern_id, parent)
    pattern.parents = parents


def _unlink(ctx: HandlerContext, pattern: Pattern, parent: str) -> None:
    pattern.shown.pop(parent, None)
    ctx.drop(CHILDREN, pattern.id, parent)
    role_id, key = split_parent(parent)
    if role_id != ctx.owner and not ctx.count(CHILDREN, parent):
        ctx.send_to_role(role_id, Disinherited(role_id=ctx.owner, key=key))


def digests_of(role_id: str, patterns: Collection[Pattern]) -> Digests:
    found: Digests = {}
    for pattern in patterns:
        found.setdefault(parent_id(role_id, pattern.key), set()).add(pattern.digest)
    return found


def children(view: View, parent: str) -> list[Pattern]:
    """The patterns that were only ever taught by UOWs that were shown the parent key."""
    return view.get_many(PATTERNS, [(c.digest, c.key) for c in view.scan(CHILDREN, parent)])


def descent(view: View, start: Digests, toxic: Digests) -> Iterator[tuple[str, Pattern, bool]]:
    """Follows a quarantine of `start` down the role, nearest first, adding to `toxic` as it goes.

    Yields each (parent, child) where a teacher was shown a toxic value, and whether the child
    falls: it does when no teacher was shown a healthy one. A child whose teachers' values are
    unknown falls with any.
    """
    waiting = {parent: set(digests) for parent, digests in start.items()}
    while waiting:
        digests = waiting.pop(parent := next(iter(waiting)))
        toxic.setdefault(parent, set()).update(digests)
        for child in children(view, parent):
            values = child.shown.get(parent, {})
            if values and digests.isdisjoint(values):
                continue
            falls = all(was or digest in toxic[parent] for digest, was in values.items())
            yield parent, child, falls
            own = parent_id(view.owner, child.key)
            if falls and child.digest not in toxic.get(own, ()):
                waiting.setdefault(own, set()).add(child.digest)
