"""Chains of steps, grown from a user's earlier runs by what guidance's counts say comes next."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from habitus.memory.guidance.examples import Course, Example
from habitus.memory.guidance.junctures import Junctures
from habitus.memory.guidance.prediction import Asker, next_steps
from habitus.memory.procedures.records import BUILT_IN_ACTIONS
from habitus.memory.procedures.trails import Trail
from habitus.memory.uows import PathStep

Chain = tuple[str, ...]
_LONGEST_CHAIN, _MOST_GROWN = 12, 64
_LIKELY, _BRANCH = 0.5, 0.333  # a first step may open several routines, so it has the lower bar
_ANYONE = Asker("", "")


class Grown(NamedTuple):
    """It knows nothing of the trails from the place `later` on."""

    steps: Chain
    repeats: frozenset[str]
    later: int


class _Anywhere(Junctures):
    """A chain may begin in the middle of a run, so no step is telling for not being in it."""

    def commonest(self, *_: object, **__: object) -> list[str]:
        return []


def grow(history: list[Trail], least: float) -> list[Grown]:
    """One from each hand-over that `least` completed runs have, by the earlier half of those.

    Each has a half of its own, so that a new habit need not wait behind a long past.
    """
    junctures, counted, grown = _Anywhere(), 0, []
    for later, opening in sorted(_openings(history, least)):
        for trail in history[counted:later]:
            if trail.completed:
                junctures.add(Example("", 0, "", "COMPLETED", _course(trail.steps)))
        counted, calls = later, _calls_from(*opening, junctures)
        if len(steps := once(calls)) > 1:
            grown.append(Grown(steps, frozenset(a for a, b in pairwise(calls) if a == b), later))
    return grown


def once(calls: Iterable[str]) -> Chain:
    """A loop counts as one step."""
    return tuple([step for step, _ in groupby(calls)])


def _openings(history: list[Trail], least: float) -> Iterator[tuple[int, tuple[str, str]]]:
    """The commonest hand-overs, and of equals those that come early in a run."""
    runs: dict[tuple[str, str], list[int]] = defaultdict(list)
    places: dict[tuple[str, str], int] = defaultdict(int)
    for number, trail in enumerate(history):
        links = dict.fromkeys(pairwise(once(trail.steps))) if trail.completed else ()
        for place, link in enumerate(links):
            runs[link].append(number)
            places[link] += place
    common = [one for one in runs if len(runs[one]) >= least and BUILT_IN_ACTIONS.isdisjoint(one)]
    for link in sorted(common, key=lambda one: (-len(runs[one]), places[one], one))[:_MOST_GROWN]:
        yield runs[link][(len(runs[link]) - 1) // 2] + 1, link


def _calls_from(first: str, second: str, junctures: Junctures) -> list[str]:
    """They never go from one step to another twice."""
    calls = [first]
    while (length := len(once(calls))) < _LONGEST_CHAIN:
        shares = {
            one.step: one.probability for one in next_steps(junctures, _course(calls), _ANYONE)
        }
        step = next((step for step, share in shares.items() if share >= _LIKELY), None)
        if length == 1 and step != first:
            step = second if shares.get(second, 0) >= _BRANCH else None
        if step is None or step in BUILT_IN_ACTIONS or (calls[-1], step) in pairwise(calls):
            break
        calls.append(step)
    return calls


def _course(calls: list[str]) -> Course:
    return Course([PathStep("", "", name) for name in calls], {}, {})
