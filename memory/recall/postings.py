"""For each token, the memories that have it, stored so that the best can be read without the rest.

A posting is one integer, and postings sort by how well the memory would match and then by how late
it is. A token's newest wait in its head. The others are in sorted blocks, each named by its lowest
posting, which is its fence. So a turn rewrites a small row for each of its tokens, and seldom more.

Rows are named by a digest of their token, since keys are printed where a user's words must not be.
"""

import struct
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.schemas.ids import derive

PLACE_SHIFT, COUNT_SHIFT = 20, 14
PLACE_MASK, COUNT_MASK, LENGTH_MASK = 2**40 - 1, 2**6 - 1, 2**14 - 1
_TIER_SHIFT = 60
_TIERS = (2, 4, 6, 9, 13, 19, 28)  # of a memory's length for each time that it has the token
_WAITING, _BLOCK = 64, 512  # so many in a head are filed; the most in a block
_FENCES = "fences"
_NOTHING: Set[int] = frozenset()


class Head(Record):
    count: int = 0
    waiting: bytes = b""
    blocks: int = 0


class Block(Record):
    postings: bytes


HEADS = Table("conversation_token", Head)
BLOCKS = Table("conversation_postings", Block)  # grouped by token

Changes = Mapping[str, Set[int]]  # postings, by token


def posting(place: int, count: int, length: int) -> int:
    """A facet has the `count` 0, and so its postings sort by place alone."""
    tier = len(_TIERS) - bisect_left(_TIERS, length // count) if count else 0
    size = min(count, COUNT_MASK) << COUNT_SHIFT | min(length, LENGTH_MASK)
    return tier << _TIER_SHIFT | place << PLACE_SHIFT | size


def heads_of(view: View, tokens: Iterable[str]) -> dict[str, Head]:
    """Of the tokens that some memory has."""
    names = {token: _name(token) for token in tokens}
    view.get_many(HEADS, ((name, "") for name in names.values()))
    return {token: head for token, name in names.items() if (head := view.get(HEADS, name))}


def best_postings(view: View, heads: Mapping[str, Head], blocks: int) -> dict[str, bytes]:
    """From so many blocks in all. The rarest tokens come whole, and the others share the rest."""
    shares: dict[str, int] = {}
    filed = sorted((head.blocks, _name(token)) for token, head in heads.items() if head.blocks)
    for done, (has, name) in enumerate(filed):
        if share := min(has, -(-blocks // (len(filed) - done))):
            shares[name], blocks = share, blocks - share
    best = {
        name: [(_key(fence), name) for fence in fences[-shares[name] :]]
        for name, fences in _fences(view, shares).items()
    }
    view.get_many(BLOCKS, (place for places in best.values() for place in places))
    read = {token: view.get_many(BLOCKS, best.get(_name(token), ())) for token in heads}
    return {t: heads[t].waiting + b"".join(b.postings for b in some) for t, some in read.items()}


def latest_places(view: View, token: str, most: int) -> list[int]:
    """Of a facet. The latest comes last."""
    heads = heads_of(view, [token])
    enough = token in heads and len(heads[token].waiting) >= 8 * most
    found = best_postings(view, heads, 0 if enough else 1 + most // (_BLOCK // 4)).get(token, b"")
    return [_place(one) for one in sorted(_unpacked(found))[-most:]]


def change_postings(ctx: HandlerContext, added: Changes, removed: Changes) -> None:
    """What is removed must be there, and must not be among what is added.

    The rows come out the same whether memories are added one at a time or many together.
    """
    names = {token: _name(token) for token in (*added, *removed)}
    ctx.get_many(HEADS, ((name, "") for name in names.values()))
    heads: dict[str, Head] = {}
    flips: dict[str, Sequence[int]] = {}  # each enters its block, or leaves it if it is there
    for token, name in names.items():
        head = heads[name] = ctx.edit(HEADS, name) or ctx.put(HEADS, Head(), name)
        coming, going = added.get(token, _NOTHING), removed.get(token, _NOTHING)
        head.count += len(coming) - len(going)
        if going:
            waiting = set(_unpacked(head.waiting))
            # A filed memory that changes stays filed, or it would pass for the newest.
            places = {_place(one) for one in going if one not in waiting}
            if filed := {one for one in (*going, *coming) if _place(one) in places}:
                flips[name] = sorted(filed)
            head.waiting, coming = b"", waiting.union(coming).difference(going, filed)
        head.waiting += _packed(sorted(coming, key=_place))
    _change_blocks(ctx, heads, flips)
    while full := {name: head for name, head in heads.items() if len(head.waiting) >= 8 * _WAITING}:
        _change_blocks(ctx, full, {n: _unpacked(h.waiting)[:_WAITING] for n, h in full.items()})
        for head in full.values():
            head.waiting = head.waiting[8 * _WAITING :]
    for name, head in heads.items():
        if not head.count:
            ctx.drop(HEADS, name)


def _change_blocks(
    ctx: HandlerContext, heads: Mapping[str, Head], flips: Mapping[str, Sequence[int]]
) -> None:
    fences = _fences(ctx, flips)
    by_block: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for name, postings in flips.items():
        for one in postings:
            by_block[name, max(0, bisect_right(fences[name], one) - 1)].append(one)
    ctx.get_many(BLOCKS, ((_key(fences[name][at]), name) for name, at in by_block if fences[name]))
    for name, at in sorted(by_block, reverse=True):
        _rewrite(ctx, name, fences[name], at, by_block[name, at])
    for name, left in fences.items():
        heads[name].blocks = len(left)
        if left:
            ctx.put(BLOCKS, Block(postings=_packed(left)), _FENCES, name)
        else:
            ctx.delete(BLOCKS, _FENCES, name)


def _rewrite(ctx: HandlerContext, name: str, fences: list[int], at: int, flips: list[int]) -> None:
    """A block that has grown too large is split, and one that has shrunk joins the next."""
    postings, end = sorted(set(_take(ctx, name, fences[at : at + 1])) ^ set(flips)), at + 1
    if len(postings) < _BLOCK // 4:
        postings, end = postings + _take(ctx, name, fences[end : end + 1]), end + 1
    count = -(-len(postings) // _BLOCK)
    pieces = [
        postings[len(postings) * n // count : len(postings) * (n + 1) // count]
        for n in range(count)
    ]
    fences[at:end] = [piece[0] for piece in pieces]
    for piece in pieces:
        ctx.put(BLOCKS, Block(postings=_packed(piece)), _key(piece[0]), name)


def _take(ctx: HandlerContext, name: str, fences: list[int]) -> list[int]:
    blocks = ctx.get_many(BLOCKS, ((_key(fence), name) for fence in fences))
    for fence in fences:
        ctx.drop(BLOCKS, _key(fence), name)
    return [one for block in blocks for one in _unpacked(block.postings)]


def _fences(view: View, names: Collection[str]) -> dict[str, list[int]]:
    view.get_many(BLOCKS, ((_FENCES, name) for name in names))
    rows = {name: view.get(BLOCKS, _FENCES, name) for name in names}
    return {name: list(_unpacked(row.postings)) if row else [] for name, row in rows.items()}


def _name(token: str) -> str:
    return derive(token)[:20]


def _place(one: int) -> int:
    return one >> PLACE_SHIFT & PLACE_MASK


def _key(fence: int) -> str:
    return f"{fence:016x}"


def _packed(postings: Collection[int]) -> bytes:
    return struct.pack(f"<{len(postings)}q", *postings)


def _unpacked(postings: bytes) -> Sequence[int]:
    return struct.unpack(f"<{len(postings) // 8}q", postings)
