"""Looking up a lineage, to learn what a job that walks down it has yet to reach."""

import math
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from habitus.memory.kernel.context import View
from habitus.memory.roles.backlog import BACKLOG, Place
from habitus.memory.roles.lineage import all_toxic
from habitus.memory.roles.records import PATTERNS, Pattern, parent_id, split_parent
from habitus.schemas.times import DAY

# A pattern has a property if all the patterns in any one of these lists have it.
Grounds = list[list[Place]]
_CERTAIN: Grounds = [[]]

ROUND_TRIP = 10  # what asking the store once more costs, counted in rows
_FORESIGHT_ROWS, _CYCLE_ROWS = 500, 1000


class _Search:
    """Which patterns have a property that passes down lineage. A cycle gives itself nothing."""

    def __init__(
        self, view: View, grounds: Callable[[Place, Pattern | None], Grounds], most: float
    ) -> None:
        self.spent, self._most = 0, most
        self._view, self._grounds = view, grounds
        self._known: dict[Place, bool] = {}

    def has(self, place: Place) -> bool | None:
        """None if the answer is further up than it may look."""
        found: dict[Place, Grounds] = {}
        level = [] if place in self._known else [place]
        while level:
            if found:
                self.spent += ROUND_TRIP + len(level)
                if self.spent > self._most:
                    return None
            self._view.get_many(PATTERNS, [(digest, key) for key, digest in level])
            for one in level:
                found[one] = self._grounds(one, self._view.get(PATTERNS, one[1], one[0]))
            above = dict.fromkeys(up for one in level for ground in found[one] for up in ground)
            level = [up for up in above if up not in found and up not in self._known]
        self._settle(found)
        return self._known[place]

    def _settle(self, found: dict[Place, Grounds]) -> None:
        known, proved = self._known, []
        needed_by: dict[Place, list[tuple[Place, set[Place]]]] = {}
        for place, grounds in found.items():
            for ground in grounds:
                if not (missing := {up for up in ground if not known.get(up)}):
                    proved.append(place)
                for up in missing:
                    needed_by.setdefault(up, []).append((place, missing))
        known |= dict.fromkeys(found, False)
        while proved:
            known[up := proved.pop()] = True
            for place, missing in needed_by.pop(up, ()):
                missing.remove(up)
                if not missing:
                    proved.append(place)


class Foresight:
    """What is in quarantine, with what the role's unfinished quarantines are going to take.

    Unless it is `thorough` it looks only so far. After that it is `unsure`, and errs by hiding.
    """

    __slots__ = ("_backlog", "_search", "_values", "_view", "unsure")

    def __init__(self, view: View, *, thorough: bool = False) -> None:
        self.unsure, self._view, self._backlog = False, view, view.get(BACKLOG)
        self._search: _Search | None = None
        self._values: dict[str, set[str]] = {}
        if self._backlog is not None and self._backlog.quarantines:
            self._search = _Search(view, self._grounds, math.inf if thorough else _FORESIGHT_ROWS)

    def hides(self, pattern: Pattern) -> bool:
        if self._search is None or pattern.is_toxic:
            return pattern.is_toxic
        falls = self._search.has((pattern.key, pattern.digest))
        self.unsure |= falls is None
        return falls is not False

    def foreseen(self, pattern: Pattern) -> Pattern:
        """For showing: the pattern, or a copy that is in quarantine already."""
        if self._backlog is None or pattern.is_toxic or not self.hides(pattern):
            return pattern
        since, days = self._backlog.since, self._view.policy.purge_days
        return replace(pattern, quarantined_at=since, due=since + round(days * DAY))

    def _grounds(self, place: Place, pattern: Pattern | None) -> Grounds:
        """As `lineage.descent` decides on its way down."""
        assert self._backlog is not None
        if self._start_from(parent_id(self._view.owner, place[0]), [place[1]]):
            return _CERTAIN
        if pattern is None:
            return []
        if pattern.taken_by in self._backlog.quarantines:
            return _CERTAIN
        grounds: Grounds = []
        for parent in pattern.parents:
            (role_id, key), values = split_parent(parent), pattern.shown.get(parent, {})
            healthy = [digest for digest, toxic in values.items() if not toxic]
            if role_id != self._view.owner:
                if self._start_from(parent, healthy):
                    return _CERTAIN
            elif healthy:
                grounds.append([(key, digest) for digest in healthy])
            else:
                grounds += [[(key, one)] for one in values or self._view.keys(PATTERNS, key)]
        return grounds

    def _start_from(self, parent: str, digests: Iterable[str]) -> bool:
        """Whether quarantines start from this key, and from all of these values."""
        assert self._backlog is not None
        if parent not in self._values:
            named = [job[parent] for job in self._backlog.quarantines.values() if parent in job]
            if not named or not all(named):
                return bool(named)
            self._values[parent] = {digest for some in named for digest in some}
        return self._values[parent].issuperset(digests)


def is_held(view: View, pattern: Pattern) -> tuple[bool, int]:
    """Whether more than a cycle keeps it in quarantine, and how many rows that took to learn."""

    def grounds(_: Place, one: Pattern | None) -> Grounds:
        if one is None or not one.is_toxic or one.blamed:  # a purged value still holds its children
            return _CERTAIN
        found: Grounds = []
        for parent in one.toxic_parents:
            role_id, key = split_parent(parent)
            if role_id != view.owner:
                return _CERTAIN
            if all_toxic(values := one.shown.get(parent, {})):
                found.append([(key, digest) for digest in values])
            else:
                toxic = [[(key, p.digest)] for p in view.scan(PATTERNS, key) if p.is_toxic]
                found += toxic or _CERTAIN
        return found

    search = _Search(view, grounds, _CYCLE_ROWS)
    return search.has((pattern.key, pattern.digest)) is not False, search.spent
