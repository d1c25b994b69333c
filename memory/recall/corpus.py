"""One user's memories, indexed. Adding a turn costs the same however many there are.

Pairs find neither a word of one character nor the order of a longer one. This index is apart from
theirs, so that it changes no turn's length, and with it no other word's score.
"""

import re
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from habitus.memory.recall.periods import says_when
from habitus.memory.recall.records import Memory
from habitus.memory.recall.words import (
    has_lone_letter,
    is_character,
    is_lone_letter,
    korean_noun,
    phrases,
    terms,
)

Scores = NDArray[np.float64]
Rows = NDArray[np.int64]
Vectors = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Vectors]

_TABLE = "CREATE VIRTUAL TABLE turns USING fts5(terms, content='', tokenize=ascii)"

_CHARACTERS_TABLE = "CREATE VIRTUAL TABLE characters USING fts5(terms, content='', tokenize=ascii)"
# A token to FTS5, and in no word. It ends each phrase, so that no match runs on into the next.
_END = "\u00b6"
_FIRST_PERSON = re.compile(r"\b(i|my|we|our)\b", re.IGNORECASE)


class Characters:
    """It catches up with `memories` when it is asked, so other scripts pay nothing for it."""

    def __init__(self, database: sqlite3.Connection, memories: Sequence[Memory]) -> None:
        self._database, self._memories = database, memories
        self._indexed = 0

    def match(self, phrase: Sequence[str]) -> NDArray[np.float64]:
        """BM25, for the memories that have these characters in a row."""
        self._catch_up()
        found = np.zeros(len(self._memories))
        query = "SELECT rowid, -bm25(characters) FROM characters WHERE characters MATCH ?"
        if self._indexed:
            for row, score in self._database.execute(query, (f'"{" ".join(phrase)}"',)):
                found[row] = score
        return found

    def match_noun(self, syllable: str) -> NDArray[np.float64]:
        """For the memories in which a Korean syllable is a word, with any particles."""
        return self.match([_END + syllable])

    def _catch_up(self) -> None:
        new = range(self._indexed, len(self._memories))
        if not new:
            return
        with self._database:
            if not self._indexed:
                self._database.execute(_CHARACTERS_TABLE)
            self._database.executemany(
                "INSERT INTO characters (rowid, terms) VALUES (?, ?)",
                ((row, _spelled(self._memories[row])) for row in new),
            )
        self._indexed = len(self._memories)


def _spelled(memory: Memory) -> str:
    return " ".join(
        " ".join([*phrase, _END + (korean_noun(phrase) or "")])
        for phrase in phrases(f"{memory.speaker or ''} {memory.text}")
    )


class Corpus:
    """Memories are rows, in order of arrival. Words are scored by SQLite's FTS5, with BM25.

    With `embed`, which gives vectors of length 1, meaning is scored too. One thread at a time.
    """

    def __init__(self, memories: Sequence[Memory] = (), embed: Embed | None = None) -> None:
        self.embed = embed
        self.memories: list[Memory] = []
        self.row_of: dict[str, int] = {}  # by the id of any turn that the memory stands for
        self.speakers: dict[str, frozenset[str]] = {}  # the stems of each name
        self._columns: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self._having: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._ends: dict[str, tuple[int, int]] = {}  # a conversation's first and last row
        self._vocabulary: dict[str, int] = {}  # the place at which each term was first said
        self._vectors = array("f")
        self._text = sqlite3.connect(":memory:", check_same_thread=False)
        self._text.execute(_TABLE)
        self.characters = Characters(self._text, self.memories)
        self.extend(memories)

    def __len__(self) -> int:
        return len(self.memories)

    def extend(self, memories: Sequence[Memory]) -> None:
        if self.embed is not None and memories:
            texts = [f"{m.speaker}: {m.text}" if m.speaker else m.text for m in memories]
            self._vectors.frombytes(self.embed(texts).tobytes())
        with self._text:
            for memory in memories:
                self._add(memory)

    def column(self, name: str) -> Rows:
        return np.array(self._columns[name], dtype=np.int64)

    def having(self, field: str, value: str) -> Scores:
        """1 for the memories with this speaker, role or label."""
        found = np.zeros(len(self))
        found[self._having.get((field, value.casefold()), [])] = 1
        return found

    def knows(self, term: str, horizon: int) -> bool:
        """Whether it is in a speaker's name, or was said before that place."""
        said = self._vocabulary.get(term, horizon) < horizon
        return said or any(term in name for name in self.speakers.values())

    def match(self, wanted: Sequence[str]) -> Scores:
        """For the memories that have any of the terms."""
        found = self._match([term for term in wanted if not is_character(term)], "OR")
        for character in dict.fromkeys(filter(is_character, wanted)):
            found += self.characters.match([character])
        return found

    def mentioning(self, wanted: Sequence[str]) -> Scores:
        """1 for the memories that have all of the terms."""
        found = np.full(len(self), float(bool(wanted)))
        for term in dict.fromkeys(wanted):
            found *= self.match([term]) > 0
        return found

    def mentioning_whole(self, wanted: Sequence[str]) -> Scores:
        """As `mentioning`, but a single character counts only where it stands alone."""
        if len(wanted) != 1 or not is_lone_letter(wanted[0]):
            return np.sign(self._match(wanted, "AND"))
        found = self.mentioning(wanted)
        for row in np.flatnonzero(found):
            found[row] = has_lone_letter(self.memories[row].text, wanted[0])
        return found

    def _match(self, wanted: Sequence[str], joined_by: str) -> Scores:
        found = np.zeros(len(self))
        if wanted:
            expression = f" {joined_by} ".join(f'"{term}"' for term in dict.fromkeys(wanted))
            query = "SELECT rowid, -bm25(turns) FROM turns WHERE turns MATCH ?"
            for row, score in self._text.execute(query, (expression,)):
                found[row] = score
        return found

    def similarity(self, text: str) -> Scores:
        if self.embed is None or not self.memories:
            return np.zeros(len(self))
        vectors = np.frombuffer(self._vectors, dtype=np.float32).reshape(len(self), -1)
        return np.asarray(vectors @ self.embed([text])[0], dtype=np.float64)

    def _add(self, memory: Memory) -> None:
        row, said = len(self), terms(memory.text)
        self.memories.append(memory)
        self.row_of.update(dict.fromkeys([memory.id, *memory.sources], row))
        indexed = " ".join([*terms(memory.speaker or ""), *said])
        self._text.execute("INSERT INTO turns (rowid, terms) VALUES (?, ?)", (row, indexed))
        self._having["role", memory.role.casefold()].append(row)
        for name, value in memory.labels.items():
            self._having["label", f"{name}={value}"].append(row)
        if memory.speaker:
            self._having["speaker", memory.speaker.casefold()].append(row)
            self.speakers[memory.speaker] = frozenset(terms(memory.speaker))
        self._describe(row, memory, said)

    def _describe(self, row: int, memory: Memory, said: list[str]) -> None:
        first, last = self._ends.get(memory.conversation_id, (row, -1))
        self._ends[memory.conversation_id] = first, row
        facts = {
            "place": memory.place,
            "time": memory.time,
            "long": len(said),
            "novel": len(set(said).difference(self._vocabulary)),
            "asks": "?" in memory.text or "\uff1f" in memory.text,
            "conversation": first,
            "previous": last,
            "opening": last in (-1, first),
            "question": memory.text.rstrip().endswith(("?", "\uff1f")),
            "dated": says_when(memory.text),
            "first_person": _FIRST_PERSON.search(memory.text) is not None,
        }
        for term in said:
            self._vocabulary.setdefault(term, memory.place)
        for name, fact in facts.items():
            self._columns[name].append(fact)
