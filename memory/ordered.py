"""The keys of a group in order, and their number, without loading a group that is large.

Such a group gets a B+ tree of its keys, a row for each node, until it is empty again. Whoever adds
or deletes a row says so here.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.prefetch import ReadSet
from habitus.memory.kernel.tables import Record, Table, short

_MOST_LOADED = 64  # rows
_MOST_IN_A_NODE = 32  # keys
_ROOT = "0"


class Node(Record):
    """Beside `children`, the keys are the bounds between them. Only an empty node is removed."""

    keys: list[str]
    children: list[str] = msgspec.field(default_factory=list)
    # In the root: how many rows the group has, and how many other nodes were ever made.
    size: int = 0
    made: int = 0


NODES = Table("key_node", Node)  # grouped by table and group, by number


def count(view: View, table: Table[Any], group: str) -> int:
    root = view.get(NODES, _ROOT, _name(table, group))
    return view.count(table, group) if root is None else root.size


def keys(view: View, table: Table[Any], group: str, start: str = "") -> Iterator[str]:
    """From `start` on. The group must not change while they are read."""
    if view.get(NODES, _ROOT, name := _name(table, group)) is not None:
        return _below(view, name, _ROOT, start)
    loaded = view.state.keys(view.bucket(table, group))
    return map(loaded.__getitem__, range(bisect_left(loaded, start), len(loaded)))


def first(view: View, table: Table[Any], group: str, start: str = "") -> str | None:
    return next(keys(view, table, group, start), None)


def added(ctx: HandlerContext, table: Table[Any], key: str, group: str) -> None:
    if (root := ctx.edit(NODES, _ROOT, name := _name(table, group))) is not None:
        _insert(ctx, name, root, short(key))
    elif ctx.count(table, group) > _MOST_LOADED:
        root = ctx.put(NODES, Node(keys=[]), _ROOT, name)
        for stored in ctx.keys(table, group):
            _insert(ctx, name, root, stored)


def removed(ctx: HandlerContext, table: Table[Any], key: str, group: str) -> None:
    if (root := ctx.edit(NODES, _ROOT, name := _name(table, group))) is None:
        return
    for number, node, place in _path(ctx, name, key := short(key)):
        if node.children:
            del node.children[place], node.keys[max(place - 1, 0) : max(place, 1)]
        elif node.keys[place - 1 : place] == [key]:
            del node.keys[place - 1]
            root.size -= 1
        if node.keys or node.children:
            return
        ctx.drop(NODES, number, name)


def load(view: View, table: Table[Any], groups: Collection[str]) -> None:
    """Load together the roots of the large ones, and all of the others."""
    view.get_many(NODES, [(_ROOT, _name(table, group)) for group in groups])
    small = [group for group in groups if view.get(NODES, _ROOT, _name(table, group)) is None]
    view.state.prefetch_groups([view.bucket(table, group) for group in small])


def prefetch_root(reads: ReadSet, table: Table[Any], tenant: str, owner: str, group: str) -> None:
    reads.row(NODES, tenant, owner, _ROOT, _name(table, group))


def prefetch_if_small(
    reads: ReadSet, table: Table[Any], tenant: str, owner: str, group: str
) -> None:
    """For a round after `prefetch_root`."""
    if reads.view(tenant, owner).get(NODES, _ROOT, _name(table, group)) is None:
        reads.group(table, tenant, owner, group)


def _name(table: Table[Any], group: str) -> str:
    return f"{table.kind}/{group}"


def _path(ctx: HandlerContext, name: str, key: str) -> Iterator[tuple[str, Node, int]]:
    """From the leaf up: each node, ready to be changed, and how many of its keys are not above."""
    places, number = [], _ROOT
    while (node := ctx.get(NODES, number, name)) is not None:
        places.append((number, place := bisect_right(node.keys, key)))
        if not node.children:
            break
        number = node.children[place]
    # A node is missing only while its user is being erased.
    for number, place in reversed(places) if node else ():
        if edited := ctx.edit(NODES, number, name):
            yield number, edited, place


def _insert(ctx: HandlerContext, name: str, root: Node, key: str) -> None:
    def store(keys: list[str], children: list[str]) -> str:
        root.made += 1
        ctx.put(NODES, Node(keys=keys, children=children), str(root.made), name)
        return str(root.made)

    root.size += 1
    upper: list[str] = []  # the new half of the node below, which begins at `key`
    for _, node, place in _path(ctx, name, key):
        node.keys.insert(place, key)
        node.children[place + 1 : place + 1] = upper
        if len(node.keys) <= _MOST_IN_A_NODE:
            return
        key = node.keys[half := len(node.keys) // 2]
        upper = [store(node.keys[half + bool(node.children) :], node.children[half + 1 :])]
        del node.keys[half:], node.children[half + 1 :]
        if node is root:
            root.keys, root.children = [key], [store(root.keys, root.children), *upper]


def _below(view: View, name: str, number: str, start: str) -> Iterator[str]:
    if (node := view.get(NODES, number, name)) is None:
        return
    if not node.children:
        yield from node.keys[bisect_left(node.keys, start) :]
    for child in node.children[bisect_right(node.keys, start) :]:
        yield from _below(view, name, child, start)
