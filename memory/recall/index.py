"""The stored index of a user's memories, kept up to date as turns come and compress merges them.

A memory's tokens are its terms, its characters if its script has no spaces, and its facets: who
said it, where and on which day. All but terms are written `kind:value`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.prefetch import ReadSet
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.recall.postings import change_postings, heads_of, latest_places, posting
from habitus.memory.recall.records import MEMORIES, PLACES, PROFILES, Memory, Profile, ordinal
from habitus.memory.recall.vectors import drop_vectors, text_digest
from habitus.memory.recall.words import is_sought_character, spelled, terms
from habitus.schemas.recall import ConversationTurn, MemoriesIndexed
from habitus.schemas.times import DAY

# Work is counted in characters of text, and a user and a memory each cost as much as so many.
PAGE, _A_USER, _A_MEMORY = 20_000, 1000, 200
_MOST_TOKENS = 20_000  # of one memory, each of which is a row to write


class Entry(Record):
    """What a memory was indexed under, so that all of it can be taken out, whatever stemmer runs
    by then. Lists are joined by spaces. `previous` and `next` are places in its conversation."""

    digest: str
    speaker: str = ""
    said: str = ""
    characters: str = ""
    facets: list[str] = msgspec.field(default_factory=list)
    novel: str = ""  # the terms that no earlier memory had
    previous: int | None = None
    next: int | None = None
    opening: bool = False


class Totals(Record):
    """Over all entries: how many there are, and the lengths of their lists."""

    memories: int = 0
    speaker: int = 0
    said: int = 0
    characters: int = 0
    novel: int = 0
    end: int = 0  # no entry has this place, or a later one


ENTRIES = Table("conversation_entry", Entry)
TOTALS = Table("conversation_totals", Totals)


def token(kind: str, value: object) -> str:
    return f"{kind}:{value}"


def entry_for(memory: Memory) -> Entry:
    """Without what depends on other memories."""
    speaker = terms(memory.speaker or "")
    facets = [
        token("conversation", memory.conversation_id),
        token("day", memory.time // DAY),
        token("role", memory.role.casefold()),
        *([token("speaker", memory.speaker.casefold())] if memory.speaker else []),
        *(token("named", term) for term in speaker),
        *(token("label", f"{name}={value}".casefold()) for name, value in memory.labels.items()),
    ]
    return Entry(
        digest=text_digest(memory)[:8],
        speaker=" ".join(speaker),
        said=" ".join(terms(memory.text)),
        characters=" ".join(spelled(f"{memory.speaker or ''} {memory.text}")),
        facets=facets,
    )


def prefetch_turns(reads: ReadSet, events: Sequence[ConversationTurn]) -> None:
    for event in events:
        owner = event.tenant, event.user_id
        reads.row(PROFILES, *owner)
        reads.row(TOTALS, *owner)
        reads.row(PLACES, *owner, event.id)


def index_page(ctx: HandlerContext, _: MemoriesIndexed) -> None:
    if profile := ctx.edit(PROFILES):
        index_more(ctx, profile)


def index_more(ctx: HandlerContext, profile: Profile, most: int = PAGE) -> int:
    """The next places that the index has not reached, for about `most` work. Returns the work."""
    end = min(profile.turns, profile.indexed + 1 + most // _A_MEMORY)
    places, work = range(profile.indexed, end), _A_USER
    for memory in ctx.get_many(MEMORIES, ((ordinal(place), "") for place in places)):
        if (work := work + _A_MEMORY + len(memory.text)) >= most:
            places = range(places.start, memory.place + 1)
            break
    if places:
        drop_vectors(ctx, _reconcile(ctx, places))
        profile.indexed = places.stop
    return work


def reindex(ctx: HandlerContext, places: Sequence[int]) -> None:
    """After the memories at these places were changed or deleted."""
    if totals := ctx.get(TOTALS):
        _reconcile(ctx, sorted(place for place in set(places) if place < totals.end))
    drop_vectors(ctx, places)


def _reconcile(ctx: HandlerContext, places: Sequence[int]) -> list[int]:
    """Make the index say what the memories do. Returns the places whose entries were wrong."""
    totals = ctx.edit(TOTALS) or ctx.put(TOTALS, Totals())
    ctx.get_many(ENTRIES, ((ordinal(place), "") for place in places if place < totals.end))
    old: dict[int, Entry] = {}
    new: dict[int, Entry] = {}
    for place in places:
        memory = ctx.get(MEMORIES, ordinal(place))
        before = ctx.get(ENTRIES, ordinal(place)) if place < totals.end else None
        after = memory and entry_for(memory)
        if before and after and before.digest == after.digest:
            continue
        if before:
            old[place] = before
        if after:
            new[place] = after
    added, removed = _postings(new), _postings(old)
    known = set(heads_of(ctx, added)).difference(*(entry.novel.split() for entry in old.values()))
    for place in sorted(old.keys() - new.keys()):
        _unlink(ctx, place)
    ends: dict[str, int] = {}
    for place, entry in new.items():
        said = dict.fromkeys(entry.said.split())
        entry.novel = " ".join(term for term in said if term not in known)
        known.update(said, entry.speaker.split())
        _link(ctx, place, entry, ends, replaces=place in old)
    for name in added.keys() & removed.keys():
        added[name], removed[name] = added[name] - removed[name], removed[name] - added[name]
    change_postings(ctx, added, removed)
    _count(totals, old.values(), -1)
    _count(totals, new.values(), 1)
    totals.end = max([totals.end, *(place + 1 for place in new)])
    return list(old)


def _postings(entries: dict[int, Entry]) -> dict[str, set[int]]:
    found: defaultdict[str, set[int]] = defaultdict(set)
    for place, entry in entries.items():
        words, characters = f"{entry.speaker} {entry.said}".split(), entry.characters.split()
        own = dict.fromkeys(entry.facets, posting(place, 0, len(words)))
        for term, count in Counter(words).items():
            own[term] = posting(place, count, len(words))
        for character, count in Counter(filter(is_sought_character, characters)).items():
            own[token("character", character)] = posting(place, count, len(characters))
        for name, one in islice(own.items(), _MOST_TOKENS):
            found[name].add(one)
    return found


def _count(totals: Totals, entries: Iterable[Entry], sign: int) -> None:
    for entry in entries:
        totals.memories += sign
        totals.speaker += sign * len(entry.speaker.split())
        totals.said += sign * len(entry.said.split())
        totals.characters += sign * len(entry.characters.split())
        totals.novel += sign * len(entry.novel.split())


def _link(
    ctx: HandlerContext, place: int, entry: Entry, ends: dict[str, int], *, replaces: bool
) -> None:
    """`ends` has the last place of the conversations whose postings are not yet up to date."""
    if replaces and (old := ctx.get(ENTRIES, ordinal(place))):
        entry.previous, entry.next, entry.opening = old.previous, old.next, old.opening
    else:
        name = entry.facets[0]
        last = [ends[name]] if name in ends else latest_places(ctx, name, 1)
        ends[name], entry.opening = place, True
        if last and (earlier := ctx.edit(ENTRIES, ordinal(last[0]))):
            earlier.next, entry.previous, entry.opening = place, last[0], earlier.previous is None
    ctx.put(ENTRIES, entry, ordinal(place))


def _unlink(ctx: HandlerContext, place: int) -> None:
    if (gone := _entry_at(ctx, place)) is None:
        return
    ctx.delete(ENTRIES, ordinal(place))
    if earlier := _entry_at(ctx, gone.previous):
        earlier.next = gone.next
    if later := _entry_at(ctx, gone.next):
        later.previous, later.opening = gone.previous, gone.opening
        if gone.previous is None and (second := _entry_at(ctx, later.next)):
            second.opening = True


def _entry_at(ctx: HandlerContext, place: int | None) -> Entry | None:
    return None if place is None else ctx.edit(ENTRIES, ordinal(place))
