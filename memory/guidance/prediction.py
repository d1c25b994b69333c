"""The next step, counted from the remembered junctures that are most like this one.

Only junctures after the same step, ended the same way, are compared. Each scores a point for every
trait that it shares with this one. A *circle* has all those with at least some score.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from habitus.memory.guidance.examples import Course
from habitus.memory.guidance.junctures import END, Column, Junctures
from habitus.memory.guidance.messages import Asker as Asker
from habitus.memory.guidance.tallies import ABSENT, Numbers
from habitus.memory.guidance.traits import PRIOR, shared_traits

MOST_SHOWN = 3
_ENOUGH = 5  # junctures that went on, in the circle whose counts are shown
_PLENTY = 50
# A user is held back who has over so many of a circle's junctures, if so many others came this way.
_FLOOD, _OTHERS = 10, 3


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
    if not rows.size:
        return []
    found, barred = _count(junctures, rows, names, course, asker, is_quarantined)
    if barred and not found and is_quarantined:  # all who came closest went a way that is barred
        codes = np.unique(rows[Column.PATH])
        toxic = [c for c in codes[codes >= 0] if is_quarantined(junctures.path_codes.named[c])]
        if (rows := rows[:, ~np.isin(rows[Column.PATH], toxic)]).size:
            found, _ = _count(junctures, rows, names, course, asker, None)
    return found


def _comparable(junctures: Junctures, course: Course) -> tuple[list[str], Numbers]:
    """The steps so far, less any last ones that no example has, and the junctures after those."""
    names = [step.name for step in course.steps]
    while names and course.ending(len(names) - 1) == "ok" and not junctures.knows(names[-1]):
        names.pop()
    columns = None if course.steps else junctures.after.get((END, "ok"))
    if names:
        last = junctures.step_codes.get(names[-1], ABSENT)
        columns = junctures.after.get((last, course.ending(len(names) - 1)))
    if columns is None:
        return names, np.empty(0)
    rows = columns.read()
    if junctures.first_kept:
        rows = rows[:, rows[Column.RUN].searchsorted(np.int32(junctures.first_kept)) :]
    if junctures.gaps:
        rows = rows.compress(junctures.kept().take(rows[Column.RUN]), axis=1)
    return names, rows


def _count(
    junctures: Junctures,
    rows: Numbers,
    names: list[str],
    course: Course,
    asker: Asker,
    is_quarantined: Callable[[str], bool] | None,
) -> tuple[list[Next], bool]:
    """Also says whether a step was left out for its quarantine."""
    scores = np.zeros(rows.shape[1], np.uint8)
    for trait in shared_traits(junctures, rows, names, course, asker.actor_id):
        scores += trait.view(np.uint8)
    shares, circle = _narrow(
        junctures, rows, scores, junctures.user_codes.get(asker.user_id, ABSENT)
    )
    runs, followers = rows[Column.RUN].take(circle), rows[Column.NEXT].take(circle)
    among, completed = len(_distinct(runs)), junctures.completed()
    taken = np.bincount(followers).nonzero()[0].tolist()
    found: list[Next] = []
    barred = False
    for code in sorted(taken, key=lambda code: -shares[code]):
        probability = round(float(shares[code]), 3)
        if not probability or (found[MOST_SHOWN - 1 :] and probability < found[-1].probability):
            break
        theirs = followers == code
        if is_quarantined:
            paths = rows[Column.PATH].take(circle[theirs])
            if all(is_quarantined(junctures.path_codes.named[path]) for path in paths):
                barred = True
                continue
        went = _distinct(runs[theirs])
        success_rate = round(int(np.count_nonzero(completed.take(went))) / len(went), 3)
        step = junctures.step_codes.named[code]
        found.append(Next(step, probability, len(went), among, success_rate))
    found.sort(key=lambda one: (-one.probability, -one.support, one.step))
    return found[:MOST_SHOWN], barred


def _distinct(runs: Numbers) -> Numbers:
    """They are in order."""
    return runs[np.concatenate(([True], runs[1:] != runs[:-1]))]


def _narrow(
    junctures: Junctures, rows: Numbers, scores: Numbers, asker: int
) -> tuple[Numbers, Numbers]:
    """Each step's share, by its code, and the junctures of the narrowest circle that has enough.

    One who floods a circle counts, there and further in, for half of the others' commonest step.
    """
    circle = _widest(junctures, rows, scores, asker)
    scores, followers = scores.take(circle), rows[Column.NEXT].take(circle).astype(np.intp)
    users = junctures.users().take(rows[Column.RUN].take(circle))
    has_others = np.count_nonzero(np.bincount(users)) > _OTHERS
    width = int(followers.max()) + 1
    shares, going_on = np.zeros(width), 0.0  # of those that went on, and that any did
    shown, flooder, prior = circle, ABSENT, 0
    while len(circle):
        counts: Numbers = np.bincount(followers, minlength=width)
        total: float = len(circle)
        is_enough = total - counts[END] >= _ENOUGH
        if has_others and flooder == ABSENT:
            flooder = _flooder(users, asker)
        if flooder != ABSENT:
            theirs = followers[users == flooder]
            if len(theirs) == total:
                break
            own = np.bincount(theirs, minlength=width)
            if (excess := len(theirs) - (counts - own).max() / 2) > 0:
                counts = counts - own * (excess / len(theirs))
                total -= excess
        went_on = total - counts[END]
        going_on = (went_on + prior * going_on) / (total + prior)
        shares = (counts + prior * shares) / (went_on + prior or 1)
        shown, prior = circle if is_enough else shown, PRIOR
        inner = (scores > scores.min()).nonzero()[0]
        circle, scores, followers, users = (
            a.take(inner) for a in (circle, scores, followers, users)
        )
    shares[END] = 0
    return shares * going_on, shown


def _widest(junctures: Junctures, rows: Numbers, scores: Numbers, asker: int) -> Numbers:
    """The circle to begin with. Wider ones would hardly move its shares, unless it is flooded."""
    goes_on = rows[Column.NEXT] != END
    for score in range(scores.max(), scores.min(), -1):
        is_inside = scores >= score
        if np.count_nonzero(is_inside & goes_on) >= _PLENTY:
            circle: Numbers = is_inside.nonzero()[0]
            if _flooder(junctures.users().take(rows[Column.RUN].take(circle)), asker) == ABSENT:
                return circle
    return np.arange(len(scores))


def _flooder(users: Numbers, asker: int) -> int:
    """Not the asker: one with over half of them, or over a quarter and thrice anybody else's."""
    if len(users) <= _FLOOD:
        return ABSENT
    counts = np.bincount(users)
    busiest = int(counts.argmax())
    second = np.partition(counts, -2)[-2] if len(counts) > 1 else 0
    limit = min(len(users) / 2, max(len(users) / 4, 3 * second))
    is_flooding = counts[busiest] > max(_FLOOD, limit) and busiest != asker
    return busiest if is_flooding else ABSENT
