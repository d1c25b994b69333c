"""Text in scripts without spaces, indexed character by character.

Pairs find neither a word of one character nor the order of a longer one. This index is apart from
theirs, so that it changes no turn's length, and with it no other word's score.
"""

import sqlite3
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from habitus.memory.playbooks.records import Memory
from habitus.memory.playbooks.words import korean_noun, phrases

_TABLE = "CREATE VIRTUAL TABLE characters USING fts5(terms, content='', tokenize=ascii)"
# A token to FTS5, and in no word. It ends each phrase, so that no match runs on into the next.
_END = "\u00b6"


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
                self._database.execute(_TABLE)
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
