"""The next step, counted from the remembered junctures that are most like this one.

Only junctures after the same step, ended the same way, are compared. Each scores a point for every
trait that it shares with this one. A *circle* has all those with at least some score.
"""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple

from habitus.memory.guidance.bitsets import Bits, Slices, bits_of, places_of
from habitus.memory.guidance.examples import Course
from habitus.memory.guidance.junctures import END, NOBODY, After, Cell, Junctures
from habitus.memory.guidance.tallies import ABSENT
from habitus.memory.guidance.traits import PRIOR, Comparable, shared_traits

MOST_SHOWN = 3
_ENOUGH = 5  # junctures that went on, in the circle whose counts are shown
_PLENTY = 50
# A user is held back who has over so many of a circle's junctures, if so many others came this way.
_FLOOD, _OTHERS = 10, 3


class Asker(NamedTuple):
    user_id: str
    actor_id: str


class Next(NamedTuple):
    """`support` of the `among` most similar UOWs went on to the step."""

    step: str
    probability: float
    support: int
    among: int
    success_rate: float


def next_steps(
    junctures: Junctures,
    course: Course,
    asker: Asker,
    is_quarantined: Callable[[str], bool] | None = None,
) -> list[Next]:
    """Likeliest first. `is_quarantined` is asked about a `path_id`."""
    names, rows = _comparable(junctures, course)
    if rows is None or not (kept := rows.of_runs(junctures.kept())):
        return []
    these = Comparable(rows, kept, rows.followers(kept))
    found, barred = _count(junctures, these, names, course, asker, is_quarantined)
    if barred and not found and is_quarantined:  # all who came closest went a way that is barred
        paths, named = rows.values(Cell.PATH), junctures.path_codes.named
        codes = {paths[row] for row in places_of(kept)} - {NOBODY}
        toxic = {code for code in codes if is_quarantined(named[code])}
        if kept := bits_of([row for row in places_of(kept) if paths[row] not in toxic]):
            these = Comparable(rows, kept, rows.followers(kept))
            found, _ = _count(junctures, these, names, course, asker, None)
    return found


def _comparable(junctures: Junctures, course: Course) -> tuple[list[str], After | None]:
    """The steps so far, less any last ones that no example has, and the junctures after those."""
    names = [step.name for step in course.steps]
    while names and course.ending(len(names) - 1) == "ok" and not junctures.knows(names[-1]):
        names.pop()
    if not names:
        return names, None if course.steps else junctures.after.get((END, "ok"))
    last = junctures.step_codes.get(names[-1], ABSENT)
    return names, junctures.after.get((last, course.ending(len(names) - 1)))


def _count(
    junctures: Junctures,
    these: Comparable,
    names: list[str],
    course: Course,
    asker: Asker,
    is_quarantined: Callable[[str], bool] | None,
) -> tuple[list[Next], bool]:
    """Also says whether a step was left out for its quarantine."""
    circles = _circles(these.kept, shared_traits(junctures, these, names, course, asker.actor_id))
    shares, circle = _narrow(these, circles, junctures.user_codes.get(asker.user_id, ABSENT))
    rows = these.rows
    among, completed = rows.count_runs(circle), rows.slices(Cell.COMPLETED).equal(True, circle)
    found: list[Next] = []
    barred = False
    for code in sorted(these.followers.counts(circle), key=lambda code: -shares.get(code, 0)):
        probability = round(shares.get(code, 0), 3)
        if not probability or (found[MOST_SHOWN - 1 :] and probability < found[-1].probability):
            break
        theirs = rows.slices(Cell.NEXT).equal(code, circle)
        if is_quarantined:
            paths = rows.slices(Cell.PATH).groups(theirs)
            if all(is_quarantined(junctures.path_codes.named[path]) for path, _ in paths):
                barred = True
                continue
        went = rows.count_runs(theirs)
        success_rate = round(rows.count_runs(theirs & completed) / went, 3)
        step = junctures.step_codes.named[code]
        found.append(Next(step, probability, went, among, success_rate))
    found.sort(key=lambda one: (-one.probability, -one.support, one.step))
    return found[:MOST_SHOWN], barred


def _circles(kept: Bits, traits: Iterable[Bits]) -> list[Bits]:
    """The widest first. Each is narrower than the one before, and none is empty."""
    circles = [kept]
    for trait in filter(None, traits):
        inner = [*circles[1:], 0]
        risen = [one | (wider & trait) for wider, one in zip(circles, inner, strict=True)]
        circles = [kept, *filter(None, risen)]
    return [circle for circle, _ in groupby(circles)]


def _narrow(these: Comparable, circles: list[Bits], asker: int) -> tuple[dict[int, float], Bits]:
    """Each step's share, by its code, and the junctures of the narrowest circle that has enough.

    One who floods a circle counts, there and further in, for half of the others' commonest step.
    """
    users = these.rows.slices(Cell.USER)
    circles = circles[_widest(these, circles, users, asker) :]
    has_others = users.has_over(_OTHERS, circles[0])
    shares: dict[int, float] = {}  # of those that went on
    going_on = 0.0  # the share that did
    shown, flooded, prior = circles[0], 0, 0
    for circle in circles:
        counts: dict[int, float] = dict(these.followers.counts(circle))
        total: float = circle.bit_count()
        is_enough = total - counts.get(END, 0) >= _ENOUGH
        if has_others and not flooded:
            flooded = _flooded(users, circle, asker)
        if theirs := flooded & circle:
            if theirs == circle:
                break
            own, size = these.followers.counts(theirs), theirs.bit_count()
            commonest = max(count - own.get(code, 0) for code, count in counts.items())
            if (excess := size - commonest / 2) > 0:
                for code, count in own.items():
                    counts[code] -= count * (excess / size)
                total -= excess
        went_on = total - counts.pop(END, 0)
        going_on = (went_on + prior * going_on) / (total + prior)
        shares = {
            code: (counts.get(code, 0) + prior * shares.get(code, 0)) / (went_on + prior or 1)
            for code in shares or counts
        }
        shown, prior = circle if is_enough else shown, PRIOR
    return {code: share * going_on for code, share in shares.items()}, shown


def _widest(these: Comparable, circles: list[Bits], users: Slices, asker: int) -> int:
    """The circle to begin with. Wider ones would hardly move its shares, unless it is flooded."""
    goes_on = these.kept ^ these.having(Cell.NEXT, END)
    for place in range(len(circles) - 1, 0, -1):
        circle = circles[place]
        if (circle & goes_on).bit_count() >= _PLENTY and not _flooded(users, circle, asker):
            return place
    return 0


def _flooded(users: Slices, circle: Bits, asker: int) -> Bits:
    """The junctures of one who has over half, or over a quarter and thrice anybody else's.

    Not the asker's.
    """
    total = circle.bit_count()
    for user, theirs in users.groups(circle, max(_FLOOD, total // 4) + 1):
        count = theirs.bit_count()
        if count > total / 2 or not any(users.groups(circle ^ theirs, count / 3)):
            return 0 if user == asker else theirs
    return 0
