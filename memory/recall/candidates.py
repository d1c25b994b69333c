"""Choosing the memories that a recall ranks, by reading a bounded part of the stored index.

Postings and codes give rough scores. The best by those are read and scored exactly, and then
joined by the turns that the playbook widens to.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from habitus.memory.kernel.context import View
from habitus.memory.recall import geometry, postings
from habitus.memory.recall.corpus import Embed, Rows, Scores
from habitus.memory.recall.excerpt import History, entries_at, read_excerpt
from habitus.memory.recall.index import TOTALS, Totals, token
from habitus.memory.recall.postings import best_postings, heads_of, latest_places
from habitus.memory.recall.records import PLACES, Profile
from habitus.memory.recall.search import GUESS, Query, Search, best_rows, guesses, rank, reaches_out
from habitus.memory.recall.vectors import Space, nearest_leaves
from habitus.memory.recall.words import is_character, terms
from habitus.schemas.recall import Bullet, Effect
from habitus.schemas.times import DAY

_BLOCKS, _BLOCKS_FOR_BULLETS = 96, 48  # of postings
_LEAVES, _BRANCHES = 48, 12  # of the vectors' tree
_BEYOND_K, _WIDENED_BEYOND_K = 100, 20  # memories, by each rough ranking
_DEEPER = (1, 4, 16)  # while filters hide nearly all of them
_MOST_DAYS, _CONVERSATIONS = 400, 3
_HIDDEN = -1000.0
_NONE: Rows = np.zeros(0, np.int64)


class _Rough(NamedTuple):
    """Scores for some places, which are in order."""

    places: Rows
    scores: Scores


def stored_search(
    view: View,
    profile: Profile,
    query: Query,
    bullets: Sequence[Bullet],
    k: int,
    embed: Embed | None = None,
    space: Space | None = None,
) -> Search:
    """A search of the memories that may be among the best `k`. The index must be whole."""
    history = History(view.get(TOTALS) or Totals(), profile.latest_turn or 0, space)
    (by_words, read), pool = _by_words(view, history, query), set[int]()
    acting = [(b, b.effect) for b in bullets if b.effect and query.holds(b.when or ())]
    by_playbook = _by_playbook(view, history, query, acting, by_words, read)
    by_meaning = _by_meaning(view, space, query, embed)
    if named := query.named[:1]:  # so that the search, too, finds that a speaker is named
        pool.update(latest_places(view, token("named", named[0]), 1))
    if any((e.kind == "boost" and b.when) or e.kind == "period" for b, e in acting):
        pool.update(range(max(0, profile.turns - k), profile.turns))

    def search_of(places: set[int]) -> Search:
        excerpt = read_excerpt(view, history, places, embed)
        return Search(excerpt, query.query, query.labels, query.now, profile.turns)

    for times in _DEEPER:
        depth = k + _BEYOND_K * times
        pool.update(*(_best(rough, depth) for rough in (by_words, by_playbook, by_meaning)))
        search = search_of(pool)
        hidden = sum(search.acted_on(b) for b, effect in acting if effect.kind == "filter")
        if not np.any(hidden) or np.sum(search.relevance * (hidden == 0) > 0) >= 2 * k:
            break
    widening = [effect for _, effect in acting if effect.kind == "widen"]
    return search_of(pool | _around(view, search, bullets, widening, k)) if widening else search


def _by_words(view: View, history: History, query: Query) -> tuple[_Rough, list[Rows]]:
    """With the postings that it read. It also tells the query which speakers it names."""
    names = {token("named", stem): stem for stem in sorted(query.stems)}
    weights = dict.fromkeys(map(_token_of, query.terms), 1.0)
    pairs = (term for phrase in query.phrases for term in terms("".join(phrase)))
    history.heads.update(heads_of(view, [*weights, *map(_token_of, pairs), *names]))
    query.named = [stem for name, stem in names.items() if name in history.heads]
    for phrase in query.phrases:
        for guess in guesses(phrase, history.heads.__contains__):
            name = token("character", guess)
            weights[name] = weights.get(name, 0) + GUESS
    found = _postings(view, history, weights, _BLOCKS)
    rough = _sum((weights[name], _bm25(history, name, found)) for name in found)
    return _scaled(rough), list(found.values())


def _by_playbook(
    view: View,
    history: History,
    query: Query,
    acting: Sequence[tuple[Bullet, Effect]],
    by_words: _Rough,
    read: list[Rows],
) -> _Rough:
    """With the effects that postings can tell. The others only reorder what was chosen."""
    tokens = [_tokens_of(effect, query, history) for _, effect in acting]
    found = _postings(view, history, (t for some in tokens for t in some), _BLOCKS_FOR_BULLETS)
    parts, reached = [(1.0, by_words)], [by_words.places]
    for (bullet, effect), names in zip(acting, tokens, strict=True):
        if effect.kind == "expand":
            rough = _scaled(_sum((1, _bm25(history, name, found)) for name in names))
        elif effect.target == "long":
            rough = _long(history, np.concatenate([_NONE, *read, *found.values()]))
        elif effect.target == "memory":
            at = view.get(PLACES, effect.value or "")
            rough = _marked(np.array([at.place] if at else [], dtype=np.int64))
        else:
            places, having = _sum((1, _marked(_places(found.get(name, _NONE)))) for name in names)
            rough = _marked(places[having >= (len(names) if effect.target == "term" else 1)])
        parts.append((_HIDDEN if effect.kind == "filter" else effect.weight, rough))
        if effect.kind != "filter" and effect.weight > 0 and reaches_out(bullet.when or (), effect):
            reached.append(rough.places)
    if not any(rough.places.size for _, rough in parts[1:]):
        return by_words
    places, scores = _sum(parts)
    kept = np.isin(places, np.concatenate(reached))
    return _Rough(places[kept], scores[kept])


def _tokens_of(effect: Effect, query: Query, history: History) -> list[str]:
    value = effect.value or ""
    if effect.target == "term":
        return [_token_of(term) for term in dict.fromkeys(terms(value))]
    if effect.target in ("speaker", "role", "label"):
        return [token(effect.target, value.casefold())]
    if effect.target == "named_speaker":
        return [token("named", stem) for stem in query.named]
    if effect.kind != "period":
        return []
    latest = history.latest_turn
    start, end = (latest - int(value) * DAY, latest + 1) if value else query.period or (0, 0)
    days = range(start // DAY, min(end - 1, latest) // DAY + 1)
    return [token("day", day) for day in days[-_MOST_DAYS:]]


def _by_meaning(view: View, space: Space | None, query: Query, embed: Embed | None) -> _Rough:
    if space is None or embed is None:
        return _sum([])
    asked = geometry.quantised(embed([query.query])).tobytes()
    leaves = nearest_leaves(view, space, asked, _LEAVES, _BRANCHES)
    places = np.array([place for leaf in leaves for place in leaf.members], dtype=np.int64)
    scores = geometry.agreement(b"".join(leaf.marks for leaf in leaves), asked)
    return _sum([(1, _Rough(places, scores))])


def _around(
    view: View, search: Search, bullets: Sequence[Bullet], widening: list[Effect], k: int
) -> set[int]:
    """The neighbours of the best matches, and of the memories that lead so far."""
    most, memories = k + _WIDENED_BEYOND_K, search.corpus.memories
    best = best_rows(search.relevance, np.flatnonzero(search.relevance), most).tolist()
    found = edge = {memories[row].place for row in [*best, *rank(search, bullets, most).rows]}
    reach = {"reply": 1, "passage": 2, "conversation": 0}
    for _ in range(max(reach.get(effect.target, int(effect.value or 0)) for effect in widening)):
        entries = entries_at(view, edge).values()
        edge = {at for one in entries for at in (one.previous, one.next) if at is not None} - found
        found = found | edge
    if any(effect.target == "conversation" for effect in widening):
        for name in list(dict.fromkeys(memories[r].conversation_id for r in best))[:_CONVERSATIONS]:
            found.update(latest_places(view, token("conversation", name), most))
    return found


def _token_of(term: str) -> str:
    return token("character", term) if is_character(term) else term


def _postings(view: View, history: History, tokens: Iterable[str], blocks: int) -> dict[str, Rows]:
    history.heads.update(heads := heads_of(view, tokens))
    found = best_postings(view, heads, blocks)
    return {name: np.frombuffer(packed, dtype="<i8") for name, packed in found.items()}


def _places(some: Rows) -> Rows:
    return some >> postings.PLACE_SHIFT & postings.PLACE_MASK


def _long(history: History, some: Rows) -> _Rough:
    lengths, totals = some & postings.LENGTH_MASK, history.totals
    places, first = np.unique(_places(some), return_index=True)
    usual = max(1.0, (totals.speaker + totals.said) / max(1, totals.memories))
    return _Rough(places, lengths[first] / (lengths[first] + usual))


def _bm25(history: History, name: str, found: Mapping[str, Rows]) -> _Rough:
    if name not in found:
        return _sum([])
    kind, _, sought = name.rpartition(":")
    counts = found[name] >> postings.COUNT_SHIFT & postings.COUNT_MASK
    census = history.census(of_characters=bool(kind))
    lengths = found[name] & postings.LENGTH_MASK
    return _Rough(_places(found[name]), census.bm25(sought, counts, lengths))


def _marked(places: Rows) -> _Rough:
    return _Rough(places, np.ones(len(places)))


def _sum(parts: Iterable[tuple[float, _Rough]]) -> _Rough:
    """Of weighted parts, whose places may be in any order."""
    every = [(0.0, _marked(_NONE)), *parts]
    places, at = np.unique(np.concatenate([part.places for _, part in every]), return_inverse=True)
    scores = np.concatenate([weight * part.scores for weight, part in every])
    return _Rough(places, np.bincount(at, scores, len(places)).astype(np.float64))


def _scaled(rough: _Rough) -> _Rough:
    return _Rough(rough.places, rough.scores / (rough.scores.max(initial=0) or 1))


def _best(rough: _Rough, most: int) -> list[int]:
    rows = best_rows(rough.scores, np.arange(len(rough.places)), most)
    return [int(place) for place in rough.places[rows]]
