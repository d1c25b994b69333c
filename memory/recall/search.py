"""One query against a corpus: how well each memory matches, and how a playbook ranks them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from habitus.memory.recall.corpus import Corpus, Rows, Scores
from habitus.memory.recall.periods import named_period
from habitus.memory.recall.words import (
    PHRASE_END,
    is_character,
    korean_noun,
    lone_han,
    phrases,
    stems,
    terms,
)
from habitus.schemas.recall import Bullet, Clause, Condition, Effect
from habitus.schemas.times import DAY

_MOST_TERMS, _MOST_IN_A_PASSAGE, _MOST_PHRASES = 200, 20, 20
GUESS = 0.5  # the weight of a character that may or may not be a word


class Query:
    """What is asked. `named` is for whoever knows the speakers to fill in."""

    def __init__(self, query: str, labels: dict[str, str], now: int) -> None:
        self.query, self.labels, self.now = query, labels, now
        every = phrases(query)
        characters = (part for phrase in every for part in phrase if is_character(part))
        self.stems = frozenset(stems(query)).union(characters)
        self.terms = list(dict.fromkeys(terms(query)))[-_MOST_TERMS:]
        recent = (tuple(phrase[-_MOST_TERMS:]) for phrase in every[-_MOST_PHRASES:])
        self.phrases = [list(phrase) for phrase in dict.fromkeys(recent)]
        self.period = named_period(query, now)
        self.named: list[str] = []

    def holds(self, condition: Condition) -> bool:
        return all(self._holds(clause) for clause in condition)

    def _holds(self, clause: Clause) -> bool:
        if clause.subject == "context":
            label = self.labels.get((clause.key or "").casefold())
            return any(label == value.casefold() for value in clause.values)
        if clause.subject == "query":
            return any(self.stems.issuperset(stems(value) or [""]) for value in clause.values)
        found = {"speaker": self.named, "date": self.period}
        return any(found.get(value) for value in clause.values)


def guesses(phrase: list[str], is_known: Callable[[str], bool]) -> list[str]:
    """What may be a word of one character in a phrase, as it is `spelled`."""
    noun = korean_noun(phrase)
    lone = dict.fromkeys(lone_han("".join(phrase), is_known))
    return [PHRASE_END + noun, *lone] if noun else list(lone)


class Search(Query):
    """`horizon` hides the turns that came later, so a logged recall can be played again."""

    def __init__(
        self, corpus: Corpus, query: str, labels: dict[str, str], now: int, horizon: int
    ) -> None:
        super().__init__(query, labels, now)
        self.corpus, self._horizon = corpus, horizon
        self.named = [name for name, parts in corpus.speakers.items() if parts & self.stems]

    @cached_property
    def visible(self) -> NDArray[np.bool_]:
        return self.corpus.column("place") < self._horizon

    @cached_property
    def relevance(self) -> Scores:
        """What recall ranks by when the playbook is empty. The best match scores 1."""
        by_words = self._scaled(self._with_phrases(self.corpus.match(self.terms)))
        return self._scaled(by_words + self._meaning)

    def acted_on(self, bullet: Bullet) -> Scores:
        """The feature of a bullet's effect.

        A filter that was learned of a character was learned where it stood alone, as a reply such
        as "好" does. It must not hide each word that has the character in it.
        """
        if (effect := bullet.effect) is None:
            return np.zeros(len(self.corpus))
        if (effect.kind, effect.target, bullet.origin) == ("filter", "term", "feedback"):
            return self.corpus.mentioning_whole(terms(effect.value or ""))
        return self.feature(effect)

    def feature(self, effect: Effect) -> Scores:
        """How far each memory is what the effect is about, from 0 to 1."""
        value = effect.value or ""
        if effect.kind == "widen":
            return self._widened(effect.target, int(value or 0))
        if effect.kind == "period":
            return self._in_period(effect.target, int(value or 0))
        if effect.kind == "expand":
            return self._scaled(self.corpus.match(terms(value)))
        return self._trait(effect.target, value)

    @cached_property
    def _meaning(self) -> Scores:
        return self._scaled(np.maximum(self.corpus.similarity(self.query, self.visible), 0))

    def _with_phrases(self, scores: Scores) -> Scores:
        """Adds what pairs miss in scripts without spaces: short words, and a phrase's order."""
        for phrase in self.phrases:
            guessed = self._guessed(phrase)
            scores += guessed
            if (whole := self._having_whole(phrase)).any():
                # The whole phrase in a long turn is worth more than its parts in a short one.
                parts = self.corpus.match(terms("".join(phrase))) + guessed
                scores += whole * parts[self.visible & ~whole].max(initial=0)
        return scores

    def _having_whole(self, phrase: list[str]) -> NDArray[np.bool_]:
        """Korean marks its words, so there a syllable alone is whole only as a word."""
        if len(phrase) == 1 and (noun := korean_noun(phrase)):
            return self.corpus.characters.match_noun(noun) > 0
        return self.corpus.characters.in_a_row(phrase)

    def _guessed(self, phrase: list[str]) -> Scores:
        """The scores of what may be a word of one character in the phrase."""
        found = np.zeros(len(self.corpus))
        for guess in guesses(phrase, lambda pair: self.corpus.knows(pair, self._horizon)):
            found += self.corpus.characters.match(guess)
        return GUESS * found

    def _scaled(self, scores: Scores) -> Scores:
        scores = scores * self.visible
        best = scores.max(initial=0)
        return scores / best if best > 0 else scores

    def _trait(self, target: str, value: str) -> Scores:
        corpus, found = self.corpus, np.zeros(len(self.corpus))
        if target in ("speaker", "role", "label"):
            return corpus.having(target, value)
        if target == "named_speaker":
            return sum((corpus.having("speaker", name) for name in self.named), found).clip(0, 1)
        if target == "term":
            return corpus.mentioning(terms(value))
        if target == "memory":
            found[[corpus.row_of[value]] if value in corpus.row_of else []] = 1
            return found
        if target == "similar":
            return self._meaning
        counts = corpus.column(target).astype(np.float64)
        if target in ("long", "novel"):
            return counts / (counts + max(1.0, corpus.usual(target)))
        return counts

    def _widened(self, target: str, distance: int) -> Scores:
        if target == "conversation":
            conversations, best = self.corpus.column("conversation"), np.zeros(len(self.corpus))
            np.maximum.at(best, conversations, self.relevance)
            return best[conversations]
        if target == "passage":
            return self._passage
        if target == "reply":
            return self._moved(self.relevance * self.corpus.column("asks"), 1)
        return self._moved(self.relevance, distance if target == "next" else -distance)

    @cached_property
    def _passage(self) -> Scores:
        """Each term counts once, at its best within two turns either way."""
        total = np.zeros(len(self.corpus))
        for term in self.terms[-_MOST_IN_A_PASSAGE:]:
            scores = self.corpus.match([term]) * self.visible
            total += np.max([scores, *(self._moved(scores, by) for by in (-2, -1, 1, 2))], axis=0)
        return self._scaled(total)

    def _moved(self, scores: Scores, by: int) -> Scores:
        """Each score, given to the turn that comes `by` later in the same conversation."""
        previous = earlier = self.corpus.column("previous")
        for _ in range(abs(by) - 1):
            earlier = np.where(earlier >= 0, previous[earlier], -1)
        later, moved = np.flatnonzero(earlier >= 0), np.zeros(len(scores))
        if by > 0:
            moved[later] = scores[earlier[later]]
        else:
            moved[earlier[later]] = scores[later]
        return moved

    def _in_period(self, target: str, days: int) -> Scores:
        times = self.corpus.column("time")
        if target == "recent" and self.visible.any():
            # Counted from the latest turn, so that a long absence does not empty the period.
            return (times > self.corpus.latest_time(self.visible) - days * DAY).astype(np.float64)
        start, end = self.period or (0, 0)
        return ((times >= start) & (times < end)).astype(np.float64)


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
    rows = best_rows(scores, np.flatnonzero(reached & allowed), k)
    # A filter or a demotion shows in what is missing from the result.
    unfiltered = best_rows(scores, np.flatnonzero(reached & search.visible), k)
    plain = best_rows(search.relevance, np.flatnonzero(search.relevance), k)
    touched = np.concatenate([rows, unfiltered, plain])
    shaped_by = [bullet.id for bullet, values in acted if values[touched].any()]
    return Ranking(rows.tolist(), scores[rows].tolist(), shaped_by)


def best_rows(scores: Scores, rows: Rows, k: int) -> Rows:
    if len(rows) > k:
        rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
    return rows[np.lexsort((-rows, -scores[rows]))[:k]]
