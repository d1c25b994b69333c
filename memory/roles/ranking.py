"""A playbook or a blueprint in order of confidence, so that a checkout reads only its top.

A small one is read whole and sorted, so a harvest pays nothing. A large one has its order stored,
in leaves under a list of their first places.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from itertools import takewhile
from zlib import crc32

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.roles.records import ENTRIES, Entry

Place = tuple[float, str]  # minus the confidence, and the key

_LAST = 1.0  # the place of toxic entries, which nobody reads as far as
_LEAF = 128  # the most places in a leaf, and the most entries that are read whole
_SAMPLE = 16


class Leaf(Record):
    places: list[Place]


class Ranking(Record):
    firsts: list[Place]
    leaves: list[int]


RANKINGS = Table("ranking", Ranking)  # grouped as entries are
LEAVES = Table("ranking_leaf", Leaf)  # by number, in the same group


def place_of(entry: Entry) -> Place:
    return _LAST if entry.is_toxic else -entry.confidence_score, entry.key


def healthy(view: View, group: str) -> Iterator[tuple[float, str, str]]:
    """The places, each with its group, of the entries that are not marked as toxic."""
    places: Iterable[Place]
    if (ranking := view.get(RANKINGS, "", group)) is None:
        places = sorted(map(place_of, view.scan(ENTRIES, group)))
    else:
        leaves = (view.get(LEAVES, str(number), group) for number in ranking.leaves)
        places = (place for leaf in leaves if leaf for place in leaf.places)
    return ((*place, group) for place in takewhile(lambda place: place[0] < _LAST, places))


def store_if_large(ctx: HandlerContext, group: str) -> None:
    if ctx.get(RANKINGS, "", group) is None and ctx.count(ENTRIES, group) > _LEAF:
        places = sorted(map(place_of, ctx.scan(ENTRIES, group)))
        starts = range(0, len(places), _LEAF // 2)
        for number, start in enumerate(starts):
            ctx.put(LEAVES, Leaf(places=places[start : start + starts.step]), str(number), group)
        firsts = [places[start] for start in starts]
        ctx.put(RANKINGS, Ranking(firsts=firsts, leaves=list(range(len(firsts)))), "", group)


def move(ctx: HandlerContext, entry: Entry, before: Place | None) -> None:
    """The entry has changed or, with no place `before`, has just been stored."""
    group = entry.group
    if (ranking := ctx.get(RANKINGS, "", group)) is None:
        # A count of each playbook would be one more row to write, so some keys prompt a look.
        if before is None and crc32(entry.key.encode()) % _SAMPLE == 0:
            store_if_large(ctx, group)
    elif (place := place_of(entry)) != before:
        index, places = _leaf(ctx, group, ranking, place)
        insort(places, place)
        _repair(ctx, group, ranking, index, places)
        if before is not None:
            remove(ctx, group, before)


def remove(ctx: HandlerContext, group: str, place: Place) -> None:
    if (ranking := ctx.get(RANKINGS, "", group)) is not None:
        index, places = _leaf(ctx, group, ranking, place)
        del places[bisect_left(places, place) : bisect_right(places, place)]
        _repair(ctx, group, ranking, index, places)


def load_for(view: View, entries: list[Entry]) -> None:
    """Load together what moving these entries to or from quarantine, or removing them, reads."""
    view.get_many(RANKINGS, {("", entry.group) for entry in entries})
    wanted = {
        (str(ranking.leaves[_index(ranking, (score, entry.key))]), entry.group)
        for entry in entries
        if (ranking := view.get(RANKINGS, "", entry.group))
        for score in (_LAST, -entry.confidence_score)
    }
    view.get_many(LEAVES, wanted)


def _index(ranking: Ranking, place: Place) -> int:
    return max(0, bisect_right(ranking.firsts, place) - 1)


def _leaf(
    ctx: HandlerContext, group: str, ranking: Ranking, place: Place
) -> tuple[int, list[Place]]:
    index = _index(ranking, place)
    leaf = ctx.edit(LEAVES, str(ranking.leaves[index]), group)
    assert leaf is not None, "a ranking lists only leaves that exist"
    return index, leaf.places


def _repair(
    ctx: HandlerContext, group: str, stored: Ranking, index: int, places: list[Place]
) -> None:
    """After a change to a leaf. The list names no key that has gone, and goes with the last."""
    if 0 < len(places) <= _LEAF and places[0] == stored.firsts[index]:
        return
    ranking = ctx.edit(RANKINGS, "", group) or stored
    if not places:
        ctx.drop(LEAVES, str(ranking.leaves[index]), group)
        del ranking.firsts[index], ranking.leaves[index]
        if not ranking.leaves:
            ctx.drop(RANKINGS, "", group)
        return
    ranking.firsts[index] = places[0]
    if len(places) > _LEAF:
        number, half = max(ranking.leaves) + 1, places[_LEAF // 2 :]
        del places[_LEAF // 2 :]
        ctx.put(LEAVES, Leaf(places=half), str(number), group)
        ranking.firsts.insert(index + 1, half[0])
        ranking.leaves.insert(index + 1, number)
