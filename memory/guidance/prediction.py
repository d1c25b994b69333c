"""The next step, counted from the remembered moments that are most like this one.

Only moments after the same step, ended the same way, are compared. Each scores a point for every
trait that it shares with this one. A *circle* has all those with at least some score.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import xor
from typing import NamedTuple

import numpy as np

from habitus.memory.guidance.examples import Course
from habitus.memory.guidance.moments import EARLIER_STEPS, END, MOST_TIMES, Column, Moments, mark
from habitus.memory.guidance.tallies import UNKNOWN, Mask, Numbers

MOST_SHOWN = 3
_PRIOR = 3  # a circle's shares are drawn toward the next wider one's, as by so many more moments
_ENOUGH = 5  # moments that went on, in the circle whose counts are shown
_RECENT = 500
_TELLING = 2.0  # how much better a trait must predict its own moments, in nats
_MOST_STEPS_TRIED, _MOST_STEPS_TAKEN = 24, 2
# A user is held back who has over so many of a circle's moments, if so many others came this way.
_FLOOD, _OTHERS = 10, 3
_NOBODY = -2  # a code that no row has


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
    moments: Moments,
    course: Course,
    asker: Asker,
    is_quarantined: Callable[[str], bool] | None = None,
) -> list[Next]:
    """Likeliest first. `is_quarantined` is asked about a `path_id`."""
    names, rows = _comparable(moments, course)
    if not rows.size:
        return []
    found, barred = _count(moments, rows, names, course, asker, is_quarantined)
    if barred and not found and is_quarantined:  # all who came closest went a way that is barred
        codes = np.unique(rows[Column.PATH])
        toxic = [c for c in codes[codes >= 0] if is_quarantined(moments.path_codes.named[c])]
        if (rows := rows[:, ~np.isin(rows[Column.PATH], toxic)]).size:
            found, _ = _count(moments, rows, names, course, asker, None)
    return found


def _comparable(moments: Moments, course: Course) -> tuple[list[str], Numbers]:
    """The steps so far, less any last ones that no example has, and the moments after those."""
    kept = moments.kept()
    for place in reversed(range(-1, len(course.steps))):
        last, ending = END, course.ending(place) if place >= 0 else "ok"
        if place >= 0:
            name = course.steps[place].name
            if ending == "ok" and not (
                name in moments.steps and kept[moments.has_step(name)].any()
            ):
                continue
            last = moments.step_codes.get(name, _NOBODY)
        if (columns := moments.after.get((last, ending))) is None or (course.steps and place < 0):
            break
        rows = columns.read()
        are_kept = kept[rows[Column.RUN]]
        first = int(are_kept.argmax())  # it is mostly the oldest that have gone
        rows = rows[:, first:] if are_kept[first:].all() else rows[:, are_kept]
        return [step.name for step in course.steps[: place + 1]], rows
    return [], np.empty(0)


def _count(
    moments: Moments,
    rows: Numbers,
    names: list[str],
    course: Course,
    asker: Asker,
    is_quarantined: Callable[[str], bool] | None,
) -> tuple[list[Next], bool]:
    """Also says whether a step was left out for its quarantine."""
    present = np.flatnonzero(np.bincount(rows[Column.NEXT]))
    places = np.zeros(present[-1] + 1, np.intp)
    places[present] = np.arange(len(present))
    followers, runs = places[rows[Column.NEXT]], rows[Column.RUN].astype(np.intp)
    scores = np.zeros(len(runs), np.uint8)
    for trait in _Traits(moments, rows, runs, followers).of(names, course, asker):
        scores += trait
    user = moments.user_codes.get(asker.user_id, _NOBODY)
    goes_on = present != END
    shares, circle = _narrow(scores, followers, moments.users()[runs], user, goes_on)

    found, barred, completed = [], False, moments.completed()
    ranked = np.flatnonzero(goes_on & (np.bincount(followers[circle], minlength=len(present)) > 0))
    least = np.sort(shares[ranked])[-MOST_SHOWN:][0] if len(ranked) and not is_quarantined else 0
    among = len(_distinct(runs[circle]))
    for place in ranked[shares[ranked] >= least]:
        theirs = circle[followers[circle] == place]
        paths = map(moments.path_codes.named.__getitem__, rows[Column.PATH, theirs])
        if is_quarantined and all(map(is_quarantined, paths)):
            barred = True
        elif probability := round(float(shares[place]), 3):
            went, step = _distinct(runs[theirs]), moments.step_codes.named[present[place]]
            success_rate = round(np.count_nonzero(completed[went]) / len(went), 3)
            found.append(Next(step, probability, len(went), among, float(success_rate)))
    found.sort(key=lambda one: (-one.probability, -one.support, one.step))
    return found[:MOST_SHOWN], barred


def _distinct(runs: Numbers) -> Numbers:
    """They are in order."""
    return runs[np.concatenate(([True], runs[1:] != runs[:-1]))]


def _narrow(
    scores: Numbers, followers: Numbers, users: Numbers, asker: int, goes_on: Mask
) -> tuple[Numbers, Numbers]:
    """Each follower's share, and the moments of the narrowest circle that has enough.

    A user who floods a circle counts, there and further in, for at most half of all the others.
    """
    circle, flooder = np.arange(len(scores)), _NOBODY
    has_others = np.count_nonzero(np.bincount(users)) > _OTHERS
    shares, shown = np.zeros(len(goes_on)), circle
    for number, score in enumerate(np.flatnonzero(np.bincount(scores))):
        if number:
            inner = np.flatnonzero(scores >= score)
            circle, scores, followers, users = (
                a[inner] for a in (circle, scores, followers, users)
            )
        counts = np.bincount(followers, minlength=len(goes_on)).astype(float)
        is_enough = counts[goes_on].sum() >= _ENOUGH
        if has_others and flooder == _NOBODY and len(users) > _FLOOD:
            flooder = _flooder(users, asker)
        if flooder != _NOBODY:
            theirs = np.bincount(followers[users == flooder], minlength=len(goes_on))
            if not (others := len(users) - theirs.sum()):
                break
            counts -= theirs * max(0, 1 - others / 2 / max(1, theirs.sum()))
        prior = _PRIOR if number else 0
        shares = (counts + prior * shares) / (counts.sum() + prior)
        shown = circle if is_enough else shown
    return shares, shown


def _flooder(users: Numbers, asker: int) -> int:
    """One who has over half of them, and is not the asker."""
    counts = np.bincount(users)
    busiest = int(counts.argmax())
    is_flooding = counts[busiest] > max(_FLOOD, len(users) / 2) and busiest != asker
    return busiest if is_flooding else _NOBODY


class _Traits:
    """Each is a mask of the moments that share it."""

    def __init__(self, moments: Moments, rows: Numbers, runs: Numbers, followers: Numbers) -> None:
        self._moments, self._rows, self._runs, self._followers = moments, rows, runs, followers
        self._shares = np.bincount(followers) / len(followers)

    def of(self, names: list[str], course: Course, asker: Asker) -> Iterator[Mask]:
        if len(self._shares) == 1:
            return
        moments, rows = self._moments, self._rows
        if names:
            yield from self._of_steps(names)
        # One who has done the last step is compared with those who had, and one who takes over
        # with those who did the next.
        goes_on = bool(names) and course.steps[len(names) - 1].actor_id == asker.actor_id
        actors = rows[Column.LAST_ACTOR if goes_on else Column.NEXT_ACTOR]
        yield actors == moments.actor_codes.get(asker.actor_id, _NOBODY)
        if len(actors) > _RECENT:
            yield from self._telling([np.arange(len(actors)) >= len(actors) - _RECENT])
        for field, value in course.facts().items():
            if not isinstance(value, bool | str):
                numbers = moments.number(field)[self._runs]
                yield from self._telling([numbers == value, numbers >= value, numbers <= value])
            elif (code := moments.label_codes.get(value, UNKNOWN)) != UNKNOWN:
                yield from self._telling([moments.label(field)[self._runs] == code])

    def _of_steps(self, names: list[str]) -> Iterator[Mask]:
        moments, rows, done = self._moments, self._rows, set(names)
        codes = [moments.step_codes.get(name, _NOBODY) for name in names[-2::-1][:EARLIER_STEPS]]
        same = np.ones(len(self._runs), bool)
        for back, code in enumerate([*codes, *[END] * EARLIER_STEPS][:EARLIER_STEPS]):
            yield (same := same & (rows[Column.EARLIER + back] == code))
        yield rows[Column.TIMES] == min(names.count(names[-1]), MOST_TIMES)
        yield (same := rows[Column.DONE] == moments.set_codes.get(reduce(xor, map(mark, done))))
        if np.count_nonzero(same) < _ENOUGH:  # so it matters which steps make the difference
            steps = moments.commonest(moments.steps, moments.kept(), _ENOUGH, _MOST_STEPS_TRIED)
            places = rows[Column.PLACE]
            each = [(moments.first_places(s)[self._runs] < places) == (s in done) for s in steps]
            yield from self._telling(each, _MOST_STEPS_TAKEN)

    def _telling(self, traits: list[Mask], most: int = 1) -> list[Mask]:
        """Those whose moments agree best, of those that tell more than chance would.

        A trait tells if its moments are likelier by its own shares, each left out of them in turn.
        """
        if not traits:
            return []
        shares = self._shares
        counts = np.array([np.bincount(self._followers[t], minlength=len(shares)) for t in traits])
        totals = counts.sum(axis=1, keepdims=True)
        unseen = (np.maximum(counts - 1, 0) + _PRIOR * shares) / (
            np.maximum(totals - 1, 0) + _PRIOR
        )
        gains = (counts * np.log(unseen / shares)).sum(axis=1)
        own = (counts + _PRIOR * shares) / (totals + _PRIOR)
        entropies = np.round(-(own * np.log(own)).sum(axis=1), 9)
        ranked = np.argsort(entropies, kind="stable")
        return [traits[place] for place in ranked[gains[ranked] > _TELLING][:most]]
