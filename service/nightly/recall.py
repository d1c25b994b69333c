"""Answering a recall from an index that is kept, and only ever given the new turns."""

import asyncio
import uuid
from collections import OrderedDict
from dataclasses import dataclass, field

from habitus.memory.kernel.context import Reader
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.records import PROFILES, Memory, Profile, labels_of
from habitus.memory.recall.search import Search, rank
from habitus.memory.recall.versions import bullets_at
from habitus.schemas.clock import wall_clock
from habitus.schemas.nightly import Recalled, RecallReply, RecallRequest
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.parsing import clean_text
from habitus.schemas.recall import Bullet, RecallServed
from habitus.service.nightly import embeddings
from habitus.service.nightly.users import Access, User

_LOGGED = 50  # of the memories served
_COST_OF_AN_INDEX = 100  # an empty one takes about the room of this many memories


@dataclass
class _Index:
    corpus: Corpus | None = None
    of: tuple[str, int] = ("", 0)
    turns: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Recaller:
    """Keeps the indexes of the users who asked last. An answer reflects every applied turn."""

    def __init__(self, settings: NightlySettings) -> None:
        self._settings = settings
        self._indexes: OrderedDict[tuple[str, str], _Index] = OrderedDict()
        self._sizes: dict[tuple[str, str], int] = {}
        self._held = 0

    async def recall(
        self, access: Access, request: RecallRequest, now: int | None = None
    ) -> RecallReply:
        """Returns once the recall is logged, so feedback can follow at once."""
        user, now = User.named(access, request.user_id), wall_clock() if now is None else now
        index = self._indexes.setdefault((access.tenant, user.id), _Index())
        async with index.lock:
            try:
                profile, bullets = await user.read(_playbook)
                corpus = await self._refreshed(index, user, profile)
                reply = await asyncio.to_thread(_answer, corpus, profile, bullets, request, now)
            except asyncio.CancelledError:
                index.corpus = None  # a thread may still be at work on it
                raise
            finally:
                self._keep((access.tenant, user.id), index)
        await user.write(
            RecallServed.TYPE,
            now,
            id=reply.recall_id,
            query=request.query,
            k=request.k,
            context=request.context,
            horizon=profile.turns,
            served=[memory.id for memory in reply.memories[:_LOGGED]],
            bullets=reply.bullets,
        )
        return reply

    def forget(self, tenant: str, user_id: str) -> None:
        """Frees an erased user's index. It would never be answered from in any case."""
        self._indexes.pop((tenant, user_id), None)
        self._held -= self._sizes.pop((tenant, user_id), 0)

    async def _refreshed(self, index: _Index, user: User, profile: Profile) -> Corpus:
        corpus = index.corpus
        if corpus is None or index.of != (profile.born, profile.rewrites):
            embed = await asyncio.to_thread(embeddings.load, self._settings.embedding_model)
            corpus, index.corpus, index.turns = Corpus(embed=embed), None, 0
        if index.turns < profile.turns:
            new = await user.memories(profile.turns, index.turns)
            index.corpus = None  # until it is whole again
            await asyncio.to_thread(corpus.extend, new)
        index.corpus, index.turns = corpus, profile.turns
        index.of = profile.born, profile.rewrites
        return corpus

    def _keep(self, key: tuple[str, str], index: _Index) -> None:
        size = _COST_OF_AN_INDEX + len(index.corpus or ())
        self._held += size - self._sizes.get(key, 0)
        self._indexes[key], self._sizes[key] = index, size
        self._indexes.move_to_end(key)
        while self._held > self._settings.recall_cache_memories and len(self._indexes) > 1:
            self._held -= self._sizes.pop(self._indexes.popitem(last=False)[0], 0)


def _playbook(reader: Reader, user_id: str) -> tuple[Profile, list[Bullet]]:
    view = reader.view(user_id)
    profile = view.get(PROFILES) or Profile(born="", since=0)
    return profile, bullets_at(view, profile.version) or []


def _answer(
    corpus: Corpus, profile: Profile, bullets: list[Bullet], request: RecallRequest, now: int
) -> RecallReply:
    query, labels = clean_text(request.query), labels_of(request.context)
    search = Search(corpus, query, labels, now, profile.turns)
    ranking = rank(search, bullets, request.k)
    advice = [b for b in bullets if b.effect is None and search.holds(b.when or ())]
    found = zip(ranking.rows, ranking.scores, strict=True)
    return RecallReply(
        recall_id=f"recall_{uuid.uuid4().hex}",
        memories=[_shown(corpus.memories[row], score) for row, score in found],
        bullets=[*ranking.shaped_by, *(bullet.id for bullet in advice)],
        playbook_version=profile.version,
        advice=[_for_the_prompt(bullet) for bullet in advice] or None,
    )


def _shown(memory: Memory, score: float) -> Recalled:
    sources = memory.sources or None
    return Recalled(id=memory.id, text=memory.text, score=round(score, 6), sources=sources)


def _for_the_prompt(bullet: Bullet) -> str:
    """A condition that code could not read is left to whoever reads the advice."""
    text = bullet.correction or bullet.words
    return text if bullet.when is not None else f"If {bullet.condition}: {text}"
