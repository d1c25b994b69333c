"""Carrying out a playbook. Recall and evolve's trials both rank through here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from habitus.memory.playbooks.recall.corpus import Rows, Scores
from habitus.memory.playbooks.recall.search import Search
from habitus.schemas.playbook_bullets import Bullet, Condition, Effect


@dataclass(frozen=True, slots=True)
class Ranking:
    rows: list[int]
    scores: list[float]
    shaped_by: list[str]


def reaches_out(when: Condition, effect: Effect) -> bool:
    """Whether it can bring up a memory that does not match the query.

    A boost with no condition cannot: it would answer every query alike.
    """
    return effect.kind != "boost" or bool(when)


def rank(search: Search, bullets: Sequence[Bullet], k: int) -> Ranking:
    """The best `k` memories; of two equals, the later."""
    scores, reached, allowed = search.relevance.copy(), search.relevance > 0, search.visible.copy()
    acted: list[tuple[Bullet, Scores]] = []
    for bullet in bullets:
        if (effect := bullet.effect) is None or not search.holds(bullet.when or ()):
            continue
        values = search.acted_on(bullet)
        acted.append((bullet, values))
        if effect.kind == "filter":
            allowed &= values == 0
            continue
        scores += effect.weight * values
        if effect.weight > 0 and reaches_out(bullet.when or (), effect):
            reached |= values > 0
    rows = _best(scores, np.flatnonzero(reached & allowed), k)
    # A filter or a demotion shows in what is missing from the result.
    unfiltered = _best(scores, np.flatnonzero(reached & search.visible), k)
    plain = _best(search.relevance, np.flatnonzero(search.relevance), k)
    touched = np.concatenate([rows, unfiltered, plain])
    shaped_by = [bullet.id for bullet, values in acted if values[touched].any()]
    return Ranking(rows.tolist(), scores[rows].tolist(), shaped_by)


def _best(scores: Scores, rows: Rows, k: int) -> Rows:
    if len(rows) > k:
        rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
    return rows[np.lexsort((-rows, -scores[rows]))[:k]]
