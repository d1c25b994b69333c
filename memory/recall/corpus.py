"""Memories held in memory to be scored: all of a user's, or an excerpt for one query.

Pairs find neither a word of one character nor the order of a longer one. Characters are counted
apart from them, so that they change no turn's length, and with it no other word's score.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from habitus.memory.recall.geometry import quantised
from habitus.memory.recall.periods import says_when
from habitus.memory.recall.records import Memory
from habitus.memory.recall.sums import SCALE
from habitus.memory.recall.vectors import embedded_text
from habitus.memory.recall.words import (
    PHRASE_END,
    has_lone_letter,
    is_character,
    is_lone_letter,
    spelled,
    terms,
)

Scores = NDArray[np.float64]
Rows = NDArray[np.int64]
Vectors = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Vectors]

_K1, _B, _LEAST_RARITY = 1.2, 0.75, 1e-6
_FIRST_PERSON = re.compile(r"\b(i|my|we|our)\b", re.IGNORECASE)
_FACTS: dict[str, Callable[[Memory], int]] = {
    "place": lambda memory: memory.place,
    "time": lambda memory: memory.time,
    "asks": lambda memory: "?" in memory.text or "\uff1f" in memory.text,
    "question": lambda memory: memory.text.rstrip().endswith(("?", "\uff1f")),
    "dated": lambda memory: says_when(memory.text),
    "first_person": lambda memory: _FIRST_PERSON.search(memory.text) is not None,
}


class Census(NamedTuple):
    """How many memories there are, their length in all, and how many of them have each token."""

    memories: int
    length: int
    having: Mapping[str, int]

    def bm25(self, token: str, counts: Rows, lengths: Rows) -> Scores:
        having = self.having.get(token, len(counts))
        rarity = max(log((self.memories - having + 0.5) / (having + 0.5)), _LEAST_RARITY)
        damping = _K1 * (1 - _B + _B * lengths * self.memories / max(1, self.length))
        return rarity * counts * (_K1 + 1) / (counts + damping)


class Tokens:
    """Each memory's tokens. With a `census`, they are weighed as in the history that it is of."""

    def __init__(self, census: Census | None = None) -> None:
        self.rows: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))  # once a telling
        self._census, self._lengths, self._length = census, array("q"), 0

    def __len__(self) -> int:
        return len(self._lengths)

    def add_row(self, tokens: Sequence[str]) -> None:
        row = len(self)
        for token in tokens:
            self.rows[token].append(row)
        self._lengths.append(len(tokens))
        self._length += len(tokens)

    def match(self, token: str) -> Scores:
        found = np.zeros(len(self))
        if token in self.rows:
            rows, counts = np.unique(self.rows[token], return_counts=True)
            census = self._census or Census(len(self), self._length, {})
            found[rows] = census.bm25(token, counts, np.frombuffer(self._lengths, np.int64)[rows])
        return found


class Characters:
    """It catches up with `memories` when it is asked, so other scripts pay nothing for it."""

    def __init__(self, memories: Sequence[Memory], census: Census | None = None) -> None:
        self._memories, self._tokens = memories, Tokens(census)
        self._spelled: list[str] = []

    def match(self, character: str) -> Scores:
        for memory in self._memories[len(self._spelled) :]:
            self._tokens.add_row(own := spelled(f"{memory.speaker or ''} {memory.text}"))
            self._spelled.append(f" {' '.join(own)} ")
        return self._tokens.match(character)

    def match_noun(self, syllable: str) -> Scores:
        """For the memories in which a Korean syllable is a word, with any particles."""
        return self.match(PHRASE_END + syllable)

    def in_a_row(self, phrase: Sequence[str]) -> NDArray[np.bool_]:
        found, whole = self.match(phrase[0]) > 0, f" {' '.join(phrase)} "
        for row in np.flatnonzero(found):
            found[row] = whole in self._spelled[row]
        return found


class Corpus:
    """Memories are rows, in order of arrival. Words are scored by BM25.

    With `embed`, which gives vectors of length 1, meaning is scored too. It is called for queries,
    and for the memories that come without a stored vector. One thread at a time.
    """

    def __init__(
        self,
        memories: Sequence[Memory] = (),
        embed: Embed | None = None,
        vectors: Mapping[int, bytes] | None = None,
    ) -> None:
        self.embed = embed
        self.memories: list[Memory] = []
        self.row_of: dict[str, int] = {}  # by the id of any turn that the memory stands for
        self.speakers: dict[str, frozenset[str]] = {}  # the stems of each name
        self.characters, self._terms = Characters(self.memories), Tokens()
        self._columns: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self._having: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._ends: dict[str, tuple[int, int]] = {}  # a conversation's first and last row
        self._vectors = bytearray()
        self.extend(memories, vectors)

    def __len__(self) -> int:
        return len(self.memories)

    def extend(
        self, memories: Sequence[Memory], vectors: Mapping[int, bytes] | None = None
    ) -> None:
        """`vectors` are by place."""
        for memory in memories:
            said = terms(memory.text)
            first, last = self._ends.get(memory.conversation_id, (-1, -1))
            novel = sum(term not in self._terms.rows for term in set(said))
            facts = {"novel": novel, "previous": last, "opening": last == first}
            self._add(memory, terms(memory.speaker or ""), said, facts, vectors or {})

    def column(self, name: str) -> Rows:
        column = self._columns[name]
        if name in _FACTS:
            column.extend(map(_FACTS[name], self.memories[len(column) :]))
        return np.array(column, dtype=np.int64)

    def usual(self, name: str) -> float:
        """The mean of a column."""
        return float(self.column(name).sum() / max(1, len(self)))

    def latest_time(self, among: NDArray[np.bool_]) -> int:
        return int(self.column("time")[among].max())

    def having(self, field: str, value: str) -> Scores:
        """1 for the memories with this speaker, role or label."""
        found = np.zeros(len(self))
        found[self._having.get((field, value.casefold()), [])] = 1
        return found

    def knows(self, term: str, horizon: int) -> bool:
        """Whether it was said before that place, or is in the name of someone who had spoken."""
        rows = self._terms.rows.get(term)
        return rows is not None and self.memories[rows[0]].place < horizon

    def match(self, wanted: Sequence[str]) -> Scores:
        """For the memories that have any of the terms."""
        found = np.zeros(len(self))
        for term in dict.fromkeys(wanted):
            found += self.characters.match(term) if is_character(term) else self._terms.match(term)
        return found

    def mentioning(self, wanted: Sequence[str]) -> Scores:
        """1 for the memories that have all of the terms."""
        return self._with_all([self.match([term]) for term in wanted])

    def mentioning_whole(self, wanted: Sequence[str]) -> Scores:
        """As `mentioning`, but a single character counts only where it stands alone."""
        if len(wanted) != 1 or not is_lone_letter(wanted[0]):
            return self._with_all([self._terms.match(term) for term in wanted])
        found = self.mentioning(wanted)
        for row in np.flatnonzero(found):
            found[row] = has_lone_letter(self.memories[row].text, wanted[0])
        return found

    def similarity(self, text: str, among: NDArray[np.bool_]) -> Scores:
        """Counted from the usual memory's, since a model's cosines have no natural zero."""
        if self.embed is None or not among.any():
            return np.zeros(len(self))
        asked = quantised(self.embed([text]))[0].astype(np.float32)
        vectors = np.frombuffer(self._vectors, dtype=np.int8).reshape(len(self), -1)
        products: Scores = np.einsum("md,d->m", vectors, asked).astype(np.float64)
        return (products - self._usual_product(asked, products[among])) / SCALE**2

    def _usual_product(self, asked: Vectors, products: Scores) -> float:
        return float(products.mean()) if len(products) > 1 else 0

    def _with_all(self, matches: list[Scores]) -> Scores:
        return np.sign(np.min(matches, axis=0)) if matches else np.zeros(len(self))

    def _add(
        self,
        memory: Memory,
        speaker: list[str],
        said: list[str],
        facts: dict[str, int],
        vectors: Mapping[int, bytes],
    ) -> None:
        row = len(self)
        if self.embed is not None:
            stored = vectors.get(memory.place)
            self._vectors += stored or quantised(self.embed([embedded_text(memory)])).tobytes()
        self.memories.append(memory)
        self.row_of.update(dict.fromkeys([memory.id, *memory.sources], row))
        self._terms.add_row([*speaker, *said])
        self._having["role", memory.role.casefold()].append(row)
        for name, value in memory.labels.items():
            self._having["label", f"{name}={value}"].append(row)
        if memory.speaker:
            self._having["speaker", memory.speaker.casefold()].append(row)
            self.speakers[memory.speaker] = frozenset(speaker)
        first, _ = self._ends.get(memory.conversation_id, (row, row))
        self._ends[memory.conversation_id] = first, row
        for name, fact in {**facts, "long": len(said), "conversation": first}.items():
            self._columns[name].append(fact)
