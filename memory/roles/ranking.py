"""A playbook or a blueprint in order of confidence, so that a checkout reads only its top.

A small one is read whole and sorted, so a harvest pays nothing. A large one has its order stored,
in leaves under a list of their first places.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from itertools import filterfalse, takewhile
from zlib import crc32

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.roles.records import ENTRIES, Entry

Place = tuple[float, str]  # minus the confidence, and the key

_LAST = 1.0  # the place of toxic entries, which nobody reads as far as
_LEAF = 128  # the most places in a leaf, and the most entries that are read whole
_SAMPLE = 64  # one new key in so many prompts a count of its group


class Leaf(Record):
    places: list[Place]


class Ranking(Record):
    firsts: list[Place]
    leaves: list[int]


RANKINGS = Table("ranking", Ranking)  # grouped as entries are
LEAVES = Table("ranking_leaf", Leaf)  # by number, in the same group


def place_of(entry: Entry) -> Place:
    return _LAST if entry.is_toxic else -entry.confidence_score, entry.key


class _Healthy:
    """The healthy keys of a stored ranking, so that many can be passed over quickly."""

    def __init__(self) -> None:
        self.leaves: dict[str, dict[str, float]] = {}  # by number: each key's score, in order
        self.keys: dict[str, int] = {}  # in how many leaves, as a key that moves is in two at first

    def update(self, key: str, record: Leaf | None) -> None:
        before = self.leaves.pop(key, {})
        after = {name: score for score, name in record.places if score < _LAST} if record else {}
        if after:
            self.leaves[key] = after
        for name in after.keys() - before.keys():
            self.keys[name] = self.keys.get(name, 0) + 1
        for name in before.keys() - after.keys():
            if left := self.keys.pop(name) - 1:
                self.keys[name] = left


def healthy(view: View, group: str, rival: str | None = None) -> Iterator[tuple[float, str, str]]:
    """The places, each with its group, of the entries that are not marked as toxic.

    Some of those whose keys are as healthy in the group `rival` may be left out.
    """
    places: Iterable[Place]
    if (ranking := view.get(RANKINGS, "", group)) is None:
        places = sorted(map(place_of, view.scan(ENTRIES, group)))
    else:
        places = _stored(view, group, ranking, rival)
    return ((*place, group) for place in takewhile(lambda place: place[0] < _LAST, places))


def _stored(view: View, group: str, ranking: Ranking, rival: str | None) -> Iterator[Place]:
    """An actor who taught the top of the blueprint overrides it all, and sees what is below."""
    numbers, given = map(str, ranking.leaves), 0
    for number in numbers:
        for leaf in view.get_many(LEAVES, [(number, group)]):
            yield from leaf.places
            given += len(leaf.places)
        if given >= _LEAF and rival is not None and view.get(RANKINGS, "", rival) is not None:
            own, overridden = (view.index(LEAVES, _Healthy, one) for one in (group, rival))
            for scores in filter(None, map(own.leaves.get, numbers)):
                for key in filterfalse(overridden.keys.__contains__, scores):
                    yield scores[key], key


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
        _store(ctx, group, ranking, index, places)
        if before is not None:
            remove(ctx, group, before)


def remove(ctx: HandlerContext, group: str, place: Place) -> None:
    if (ranking := ctx.get(RANKINGS, "", group)) is not None:
        index, places = _leaf(ctx, group, ranking, place)
        del places[bisect_left(places, place) : bisect_right(places, place)]
        _store(ctx, group, ranking, index, places)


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


def _leaf(view: View, group: str, ranking: Ranking, place: Place) -> tuple[int, list[Place]]:
    """Where in the list the place's leaf is, and a copy of its places."""
    index = _index(ranking, place)
    leaf = view.get(LEAVES, str(ranking.leaves[index]), group)
    assert leaf is not None, "a ranking lists only leaves that exist"
    return index, list(leaf.places)


def _store(
    ctx: HandlerContext, group: str, stored: Ranking, index: int, places: list[Place]
) -> None:
    """A changed leaf. The list names no key that has gone, and goes with the last."""
    key, half = str(stored.leaves[index]), places[_LEAF // 2 :] if len(places) > _LEAF else []
    if places:
        ctx.put(LEAVES, Leaf(places=places[: _LEAF // 2] if half else places), key, group)
        if places[0] == stored.firsts[index] and not half:
            return
    ranking = ctx.edit(RANKINGS, "", group) or stored
    if not places:
        ctx.drop(LEAVES, key, group)
        del ranking.firsts[index], ranking.leaves[index]
        if not ranking.leaves:
            ctx.drop(RANKINGS, "", group)
        return
    ranking.firsts[index] = places[0]
    if half:
        number = max(ranking.leaves) + 1
        ctx.put(LEAVES, Leaf(places=half), str(number), group)
        ranking.firsts.insert(index + 1, half[0])
        ranking.leaves.insert(index + 1, number)
