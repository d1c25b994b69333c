"""The keys of a group in order, and their number, without loading a group that is large.

Such a group gets a trie of its keys, a row for each node, until it is empty again. The nodes stay
small for the keys that `waiters.next_key` gives. Whoever adds or deletes a row says so here.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Any

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.prefetch import ReadSet
from habitus.memory.kernel.tables import Record, Table, short

_MOST_LOADED = 64  # rows
_CUTS = (0, 8, 10, 12, 14, None)  # where each level's part of a key begins
_LEAF = len(_CUTS) - 2
_ROOT = "0"


class Node(Record):
    parts: list[str]
    size: int = 0  # in the root: how many rows the group has


NODES = Table("key_node", Node)  # grouped by table and group, by level and prefix


def count(view: View, table: Table[Any], group: str) -> int:
    root = view.get(NODES, _ROOT, _name(table, group))
    return view.count(table, group) if root is None else root.size


def keys(view: View, table: Table[Any], group: str, start: str = "") -> Iterator[str]:
    """From `start` on. The group must not change while they are read."""
    if view.get(NODES, _ROOT, name := _name(table, group)) is not None:
        return _below(view, name, 0, "", start)
    loaded = view.state.keys(view.bucket(table, group))
    return map(loaded.__getitem__, range(bisect_left(loaded, start), len(loaded)))


def first(view: View, table: Table[Any], group: str, start: str = "") -> str | None:
    return next(keys(view, table, group, start), None)


def added(ctx: HandlerContext, table: Table[Any], key: str, group: str) -> None:
    if (root := ctx.edit(NODES, _ROOT, name := _name(table, group))) is not None:
        root.size += 1
        _insert(ctx, name, short(key))
    elif ctx.count(table, group) > _MOST_LOADED:
        _build(ctx, name, ctx.keys(table, group))


def removed(ctx: HandlerContext, table: Table[Any], key: str, group: str) -> None:
    if (root := ctx.edit(NODES, _ROOT, name := _name(table, group))) is None:
        return
    root.size -= 1
    for place, part in _path(short(key)):
        node = ctx.edit(NODES, place, name)
        if node is None or part not in node.parts:  # its user is being erased
            return
        node.parts.remove(part)
        if node.parts:
            return
        ctx.drop(NODES, place, name)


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


def _path(key: str) -> Iterator[tuple[str, str]]:
    """From the leaf up: each node's own key, and the part of `key` that it holds."""
    for level in range(_LEAF, -1, -1):
        yield f"{level}{key[: _CUTS[level]]}", key[_CUTS[level] : _CUTS[level + 1]]


def _insert(ctx: HandlerContext, name: str, key: str) -> None:
    for place, part in _path(key):
        if (node := ctx.edit(NODES, place, name)) is not None:
            insort(node.parts, part)
            return
        ctx.put(NODES, Node(parts=[part]), place, name)


def _build(ctx: HandlerContext, name: str, in_order: list[str]) -> None:
    nodes: dict[str, Node] = {}
    for key in in_order:
        for place, part in _path(key):
            if place in nodes:
                nodes[place].parts.append(part)
                break
            nodes[place] = ctx.put(NODES, Node(parts=[part]), place, name)
    nodes[_ROOT].size = len(in_order)


def _below(view: View, name: str, level: int, prefix: str, start: str) -> Iterator[str]:
    node = view.get(NODES, f"{level}{prefix}", name)
    least = start[: _CUTS[level + 1]]
    for part in node.parts if node else ():
        if (key := prefix + part) < least:
            continue
        if level == _LEAF:
            yield key
        else:
            yield from _below(view, name, level + 1, key, start)
