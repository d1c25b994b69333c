"""Answering a recall from the stored index, or from the whole history while it has none."""

import asyncio
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from habitus.memory.kernel.context import Reader
from habitus.memory.recall.candidates import stored_search
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.records import PROFILES, Memory, Profile, labels_of
from habitus.memory.recall.search import Query, Search, rank
from habitus.memory.recall.vectors import SPACES
from habitus.memory.recall.versions import bullets_at
from habitus.schemas.clock import wall_clock
from habitus.schemas.nightly import Recalled, RecallReply, RecallRequest
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.parsing import clean_text
from habitus.schemas.recall import Bullet, MemoriesIndexed, RecallServed
from habitus.service.nightly import embeddings
from habitus.service.nightly.embeddings import Embedder
from habitus.service.nightly.users import Access, User
from habitus.service.nightly.vectors import embed_new

_LOGGED = 50  # of the memories served
_COST_OF_A_CORPUS = 100  # an empty one takes about the room of this many memories
_NEARLY_WHOLE, _MOST_PAGES = 500, 20  # turns that an index lacks, and pages to wait for
_Key = tuple[str, str]  # a tenant and a user


@dataclass(frozen=True, slots=True)
class _Found:
    """There is no `search` while the user's index is not whole."""

    profile: Profile
    bullets: list[Bullet]
    search: Search | None


@dataclass(frozen=True, slots=True)
class _Held:
    corpus: Corpus
    of: tuple[str, int]
    turns: int


class Recaller:
    """An answer reflects every applied turn. Only histories that lack an index are kept here."""

    def __init__(self, settings: NightlySettings) -> None:
        self._settings = settings
        self._locks: WeakValueDictionary[_Key, asyncio.Lock] = WeakValueDictionary()
        self._held: OrderedDict[_Key, _Held] = OrderedDict()
        self._size = 0

    async def recall(
        self, access: Access, request: RecallRequest, now: int | None = None
    ) -> RecallReply:
        """Returns once the recall is logged, so feedback can follow at once."""
        user, now = User.named(access, request.user_id), wall_clock() if now is None else now
        query = Query(clean_text(request.query), labels_of(request.context), now)
        lock = self._locks.setdefault((access.tenant, user.id), asyncio.Lock())
        model = self._settings.embedding_model
        embed = await asyncio.to_thread(_warmed_up, model, query) if model else None
        async with lock:
            await _catch_up(user, model, now)
        found = await user.read(partial(_from_the_index, query=query, k=request.k, embed=embed))
        if found.search is None:
            async with lock:
                reply = await self._from_the_history(user, found, query, request.k, embed)
        else:
            self.forget(access.tenant, user.id)
            reply = await asyncio.to_thread(_answer, found.search, found, request.k)
        await user.write(
            RecallServed.TYPE,
            now,
            id=reply.recall_id,
            query=request.query,
            k=request.k,
            context=request.context,
            horizon=found.profile.turns,
            served=[memory.id for memory in reply.memories[:_LOGGED]],
            bullets=reply.bullets,
        )
        return reply

    def forget(self, tenant: str, user_id: str) -> None:
        """Frees what is held of a user. An erased one's would never be answered from again."""
        if held := self._held.pop((tenant, user_id), None):
            self._size -= _COST_OF_A_CORPUS + len(held.corpus)

    async def _from_the_history(
        self, user: User, found: _Found, query: Query, k: int, embed: Embedder | None
    ) -> RecallReply:
        key, profile = (user.access.tenant, user.id), found.profile
        held, of = self._held.get(key), (profile.born, profile.rewrites)
        self.forget(*key)  # if this is cancelled, a thread may still be at work on the corpus
        if held is None or held.of != of:
            held = _Held(Corpus(embed=embed), of, 0)
        new = await user.memories(profile.turns, held.turns)
        vectors = await user.vectors(embed.id, new) if embed else {}
        await asyncio.to_thread(held.corpus.extend, new, vectors)
        search = Search(held.corpus, query.query, query.labels, query.now, profile.turns)
        reply = await asyncio.to_thread(_answer, search, found, k)
        self._held[key] = _Held(held.corpus, of, max(held.turns, profile.turns))
        self._size += _COST_OF_A_CORPUS + len(held.corpus)
        while self._size > self._settings.recall_cache_memories and len(self._held) > 1:
            self.forget(*next(iter(self._held)))
        return reply


async def _catch_up(user: User, model: str | None, now: int) -> None:
    """Completes an index that lacks little, and gives the new memories their vectors."""
    profile = await user.read(_profile)
    if not profile.indexed:  # the worker may be of release 0.1.0, which would refuse both
        return
    for _ in range(_MOST_PAGES):
        if not 0 < profile.turns - profile.indexed <= _NEARLY_WHOLE:
            break
        await user.write(MemoriesIndexed.TYPE, now)
        profile = await user.read(_profile)
    if model is not None:
        await embed_new(user, model, asyncio.to_thread, now)


def _profile(reader: Reader, user_id: str) -> Profile:
    return reader.view(user_id).get(PROFILES) or Profile(born="", since=0)


def _warmed_up(model: str, query: Query) -> Embedder | None:
    """It remembers the query's vector, so no model runs while a snapshot is open."""
    if embed := embeddings.load(model):
        embed([query.query])
    return embed


def _from_the_index(
    reader: Reader, user_id: str, query: Query, k: int, embed: Embedder | None
) -> _Found:
    view = reader.view(user_id)
    profile = _profile(reader, user_id)
    bullets = bullets_at(view, profile.version) or []
    space = view.get(SPACES, embed.id) if embed else None
    if profile.indexed < profile.turns or (embed and profile.turns and space is None):
        return _Found(profile, bullets, None)
    return _Found(profile, bullets, stored_search(view, profile, query, bullets, k, embed, space))


def _answer(search: Search, found: _Found, k: int) -> RecallReply:
    bullets = found.bullets
    ranking = rank(search, bullets, k)
    advice = [b for b in bullets if b.effect is None and search.holds(b.when or ())]
    best = zip(ranking.rows, ranking.scores, strict=True)
    return RecallReply(
        recall_id=f"recall_{uuid.uuid4().hex}",
        memories=[_shown(search.corpus.memories[row], score) for row, score in best],
        bullets=[*ranking.shaped_by, *(bullet.id for bullet in advice)],
        playbook_version=found.profile.version,
        advice=[_for_the_prompt(bullet) for bullet in advice] or None,
    )


def _shown(memory: Memory, score: float) -> Recalled:
    sources = memory.sources or None
    return Recalled(id=memory.id, text=memory.text, score=round(score, 6), sources=sources)


def _for_the_prompt(bullet: Bullet) -> str:
    """A condition that code could not read is left to whoever reads the advice."""
    text = bullet.correction or bullet.words
    return text if bullet.when is not None else f"If {bullet.condition}: {text}"
