"""The recall log as cases to learn from and to be tested on, and a playbook's score on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2

import numpy as np

from habitus.memory.recall.corpus import Corpus, Scores
from habitus.memory.recall.records import Recall
from habitus.memory.recall.search import Search, rank
from habitus.schemas.recall import Bullet
from habitus.schemas.times import DAY

_HELD_OUT = 0.25
_GOLDEN = 0.6180339887498949
_HALF_LIFE = 30 * DAY
_DEEPEST = 50
NOTHING = 1e-9


@dataclass(slots=True)
class Case:
    """One recall, with rows of the corpus for ids. `went_well` is None while nobody can tell."""

    recall: Recall
    search: Search
    wanted: list[int]
    unwanted: list[int]
    served: list[int]
    went_well: bool | None
    weight: float

    @property
    def k(self) -> int:
        return min(self.recall.k, _DEEPEST)

    @property
    def judged(self) -> bool:
        """Whether it says of some memory that it should, or should not, have been recalled."""
        return bool(self.wanted or self.unwanted)


def is_held_out(recall: Recall) -> bool:
    """A recall is on the same side every night, so no version has ever learned from its test.

    Steps of the golden ratio spread evenly, and fall in with no rhythm of the user's.
    """
    return (recall.number + 1) * _GOLDEN % 1 < _HELD_OUT


def went_well(recall: Recall, quiet_since: int) -> bool | None:
    """What feedback said; else whether the conversation went on."""
    if recall.outcome is not None:
        return recall.outcome in ("helpful", "continued")
    if recall.harmful:
        return False
    if recall.used:
        return None
    return True if recall.went_on else False if recall.time <= quiet_since else None


def read_cases(corpus: Corpus, recalls: Sequence[Recall], quiet_since: int) -> list[Case]:
    """Oldest first. Each judged case holds scores for the whole corpus, so they are limited."""
    newest = max((recall.time for recall in recalls), default=0)
    room, cases = max(100, min(600, 5_000_000 // max(1, len(corpus)))), []
    for recall in sorted(recalls, key=lambda recall: -recall.number):
        case = Case(
            recall,
            Search(corpus, recall.query, recall.labels, recall.time, recall.horizon),
            wanted=_rows(corpus, recall, recall.used),
            unwanted=_rows(corpus, recall, recall.harmful),
            served=_rows(corpus, recall, recall.served),
            went_well=went_well(recall, quiet_since),
            weight=0.5 ** min(8, (newest - recall.time) / _HALF_LIFE),
        )
        room -= case.judged
        if room >= 0 and (case.judged or case.went_well is not None):
            cases.append(case)
    return cases[::-1]


def _rows(corpus: Corpus, recall: Recall, memory_ids: list[str]) -> list[int]:
    rows = dict.fromkeys(corpus.row_of[i] for i in memory_ids if i in corpus.row_of)
    return [row for row in rows if corpus.memories[row].place < recall.horizon]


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


def _scores(cases: Sequence[Case], bullets: Sequence[Bullet]) -> Scores:
    return np.array([score(case, bullets) for case in cases])


def mean_score(cases: Sequence[Case], bullets: Sequence[Bullet]) -> float:
    if not cases:
        return 0
    return float(np.average(_scores(cases, bullets), weights=[case.weight for case in cases]))


def certainty(cases: Sequence[Case], before: Sequence[Bullet], after: Sequence[Bullet]) -> float:
    """The gain, in standard deviations of what a change that does no good would show."""
    gains = (_scores(cases, after) - _scores(cases, before)) * [case.weight for case in cases]
    return float(gains.sum() / (np.sqrt(gains @ gains) + NOTHING))
