"""For each token, the memories that have it, stored so that the best can be read without the rest.

A posting is one integer, and postings sort by how well the memory would match and then by how late
it is. A token's newest wait in its head. The others are in sorted blocks, each named by its lowest
posting, which is its fence. So a turn rewrites a small row for each of its tokens, and seldom more.
"""

import struct
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table

PLACE_SHIFT, COUNT_SHIFT = 20, 14
PLACE_MASK, COUNT_MASK, LENGTH_MASK = 2**40 - 1, 2**6 - 1, 2**14 - 1
_TIER_SHIFT = 60
_TIERS = (2, 4, 6, 9, 13, 19, 28)  # of a memory's length for each time that it has the token
_WAITING, _BLOCK = 64, 512  # the most postings in a head, and in a block
_FENCES = "fences"


class Head(Record):
    count: int = 0
    waiting: bytes = b""
    blocks: int = 0


class Block(Record):
    postings: bytes


HEADS = Table("conversation_token", Head)
BLOCKS = Table("conversation_postings", Block)  # grouped by token

Changes = Mapping[str, Collection[int]]  # postings, by token


def posting(place: int, count: int = 1, length: int = 1) -> int:
    tier = len(_TIERS) - bisect_left(_TIERS, length // count)
    size = min(count, COUNT_MASK) << COUNT_SHIFT | min(length, LENGTH_MASK)
    return tier << _TIER_SHIFT | place << PLACE_SHIFT | size


def heads_of(view: View, tokens: Iterable[str]) -> dict[str, Head]:
    """Of the tokens that some memory has."""
    wanted = dict.fromkeys(tokens)
    view.get_many(HEADS, ((token, "") for token in wanted))
    return {token: head for token in wanted if (head := view.get(HEADS, token))}


def best_postings(view: View, heads: Mapping[str, Head], blocks: int) -> dict[str, bytes]:
    """From so many blocks in all. The rarest tokens come whole, and the others share the rest."""
    shares: dict[str, int] = {}
    filed = sorted((head.blocks, token) for token, head in heads.items() if head.blocks)
    for done, (has, token) in enumerate(filed):
        if share := min(has, -(-blocks // (len(filed) - done))):
            shares[token], blocks = share, blocks - share
    fences = _fences(view, shares)
    best = [(token, fence) for token, share in shares.items() for fence in fences[token][-share:]]
    found = {token: [head.waiting] for token, head in heads.items()}
    read = view.get_many(BLOCKS, ((_key(fence), token) for token, fence in best))
    for (token, _), block in zip(best, read, strict=True):
        found[token].append(block.postings)
    return {token: b"".join(parts) for token, parts in found.items()}


def latest_places(view: View, token: str, most: int) -> list[int]:
    """Of a token whose postings differ only in their places. The latest comes last."""
    heads = heads_of(view, [token])
    enough = token in heads and len(heads[token].waiting) >= 8 * most
    found = best_postings(view, heads, 0 if enough else 1 + most // (_BLOCK // 4)).get(token, b"")
    return [one >> PLACE_SHIFT & PLACE_MASK for one in sorted(_unpacked(found))[-most:]]


def change_postings(ctx: HandlerContext, added: Changes, removed: Changes) -> None:
    """What is removed must be there, and must not be among what is added."""
    tokens = dict.fromkeys([*added, *removed])
    ctx.get_many(HEADS, ((token, "") for token in tokens))
    flips: dict[str, list[int]] = {}  # each enters its block, or leaves it if it is there
    for token in tokens:
        head = ctx.edit(HEADS, token) or ctx.put(HEADS, Head(), token)
        coming, going = added.get(token, ()), set(removed.get(token, ()))
        head.count += len(coming) - len(going)
        head.waiting += _packed(coming)
        if going:
            waiting = _unpacked(head.waiting)
            head.waiting = _packed([one for one in waiting if one not in going])
            if filed := going.difference(waiting):
                flips[token] = sorted(filed)
        if len(head.waiting) > 8 * _WAITING:
            flips[token], head.waiting = [*flips.get(token, ()), *_unpacked(head.waiting)], b""
    if flips:
        _change_blocks(ctx, flips)
    for token in removed:
        if (left := ctx.get(HEADS, token)) and not left.count:
            ctx.delete(HEADS, token)


def _change_blocks(ctx: HandlerContext, flips: Mapping[str, list[int]]) -> None:
    fences = _fences(ctx, flips)
    by_block: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for token, postings in flips.items():
        for one in postings:
            by_block[token, max(0, bisect_right(fences[token], one) - 1)].append(one)
    ctx.get_many(BLOCKS, ((_key(fences[t][at]), t) for t, at in by_block if fences[t]))
    for token, at in sorted(by_block, reverse=True):
        _rewrite(ctx, token, fences[token], at, by_block[token, at])
    for token, left in fences.items():
        if head := ctx.edit(HEADS, token):
            head.blocks = len(left)
        if left:
            ctx.put(BLOCKS, Block(postings=_packed(left)), _FENCES, token)
        else:
            ctx.delete(BLOCKS, _FENCES, token)


def _rewrite(ctx: HandlerContext, token: str, fences: list[int], at: int, flips: list[int]) -> None:
    """A block that has grown too large is split, and one that has shrunk joins the next."""
    postings, end = sorted(set(_take(ctx, token, fences[at : at + 1])) ^ set(flips)), at + 1
    if len(postings) < _BLOCK // 4:
        postings, end = postings + _take(ctx, token, fences[end : end + 1]), end + 1
    count = -(-len(postings) // _BLOCK)
    pieces = [
        postings[len(postings) * n // count : len(postings) * (n + 1) // count]
        for n in range(count)
    ]
    fences[at:end] = [piece[0] for piece in pieces]
    for piece in pieces:
        ctx.put(BLOCKS, Block(postings=_packed(piece)), _key(piece[0]), token)


def _take(ctx: HandlerContext, token: str, fences: list[int]) -> list[int]:
    blocks = ctx.get_many(BLOCKS, ((_key(fence), token) for fence in fences))
    for fence in fences:
        ctx.drop(BLOCKS, _key(fence), token)
    return [one for block in blocks for one in _unpacked(block.postings)]


def _fences(view: View, tokens: Collection[str]) -> dict[str, list[int]]:
    view.get_many(BLOCKS, ((_FENCES, token) for token in tokens))
    rows = {token: view.get(BLOCKS, _FENCES, token) for token in tokens}
    return {token: list(_unpacked(row.postings)) if row else [] for token, row in rows.items()}


def _key(fence: int) -> str:
    return f"{fence:016x}"


def _packed(postings: Collection[int]) -> bytes:
    return struct.pack(f"<{len(postings)}q", *postings)


def _unpacked(postings: bytes) -> Sequence[int]:
    return struct.unpack(f"<{len(postings) // 8}q", postings)
