"""Some of a user's memories, read from the stored index and scored as among all of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from habitus.memory.kernel.context import View
from habitus.memory.recall.corpus import Census, Characters, Corpus, Embed, Scores, Tokens, Vectors
from habitus.memory.recall.index import ENTRIES, Entry, Totals, token
from habitus.memory.recall.postings import Head
from habitus.memory.recall.records import MEMORIES, Memory, ordinal
from habitus.memory.recall.vectors import Space, vectors_at

_CHARACTER = token("character", "")


@dataclass(frozen=True, slots=True)
class History:
    """What is known of all the memories. `heads` are those of the tokens that are sought."""

    totals: Totals
    latest_turn: int
    space: Space | None
    heads: dict[str, Head] = field(default_factory=dict)

    def census(self, *, of_characters: bool) -> Census:
        totals, prefix = self.totals, _CHARACTER if of_characters else ""
        length = totals.characters if of_characters else totals.speaker + totals.said
        sought = ((name, head) for name, head in self.heads.items() if name.startswith(prefix))
        return Census(totals.memories, length, {n[len(prefix) :]: h.count for n, h in sought})


class Excerpt(Corpus):
    def __init__(
        self,
        history: History,
        memories: Iterable[tuple[Memory, Entry]],
        embed: Embed | None,
        vectors: Mapping[int, bytes],
    ) -> None:
        super().__init__(embed=embed)
        self._history, self._terms = history, Tokens(history.census(of_characters=False))
        self.characters = Characters(self.memories, history.census(of_characters=True))
        rows: dict[int | None, int] = {}
        for memory, entry in memories:
            rows[memory.place] = len(self)
            facts = {
                "novel": len(entry.novel.split()),
                "previous": rows.get(entry.previous, -1),
                "opening": entry.opening,
            }
            self._add(memory, entry.speaker.split(), entry.said.split(), facts, vectors)

    def usual(self, name: str) -> float:
        totals = self._history.totals
        return {"long": totals.said, "novel": totals.novel}[name] / max(1, totals.memories)

    def latest_time(self, among: NDArray[np.bool_]) -> int:
        return self._history.latest_turn

    def knows(self, term: str, horizon: int) -> bool:
        return term in self._history.heads

    def _usual_product(self, asked: Vectors, products: Scores) -> float:
        space = self._history.space
        if space is None or space.count < 2:
            return 0
        return float(np.array(space.total, dtype=np.float64) @ asked / space.count)


def entries_at(view: View, places: Iterable[int]) -> dict[int, Entry]:
    """In order."""
    keys = {place: ordinal(place) for place in sorted(places)}
    view.get_many(ENTRIES, ((key, "") for key in keys.values()))
    return {place: entry for place, key in keys.items() if (entry := view.get(ENTRIES, key))}


def read_excerpt(view: View, history: History, places: set[int], embed: Embed | None) -> Excerpt:
    entries = entries_at(view, places)
    memories = view.get_many(MEMORIES, ((ordinal(place), "") for place in entries))
    vectors = vectors_at(view, history.space.model, list(entries)) if history.space else {}
    return Excerpt(history, ((m, entries[m.place]) for m in memories), embed, vectors)
