"""Scoring a playbook on cases, by playing their recalls again."""

from collections.abc import Sequence
from math import log2

import numpy as np

from habitus.memory.playbooks.evolve.cases import Case
from habitus.memory.playbooks.recall.corpus import Scores
from habitus.memory.playbooks.recall.ranking import rank
from habitus.schemas.playbook_bullets import Bullet

NOTHING = 1e-9


def score(case: Case, bullets: Sequence[Bullet]) -> float:
    """From -1 to 1: the share of needed memories returned, less the share of harmful ones.

    Half of a memory's worth is for being returned at all, and half for its place.
    """
    rows = rank(case.search, bullets, case.k).rows
    worth = {row: 0.5 + 0.5 / log2(place + 2) for place, row in enumerate(rows)}
    good, bad = (
        sum(worth.get(row, 0) for row in named) / max(1, len(named))
        for named in (case.wanted, case.unwanted)
    )
    return good - bad


def scores(cases: Sequence[Case], bullets: Sequence[Bullet]) -> Scores:
    return np.array([score(case, bullets) for case in cases])


def mean_score(cases: Sequence[Case], bullets: Sequence[Bullet]) -> float:
    if not cases:
        return 0
    return float(np.average(scores(cases, bullets), weights=[case.weight for case in cases]))


def certainty(cases: Sequence[Case], before: Sequence[Bullet], after: Sequence[Bullet]) -> float:
    """The gain, in standard deviations of what a change that does no good would show."""
    gains = (scores(cases, after) - scores(cases, before)) * [case.weight for case in cases]
    return float(gains.sum() / (np.sqrt(gains @ gains) + NOTHING))
