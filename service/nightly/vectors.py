"""Giving each memory a vector, once. A model's work enters the stream as events, a page each."""

from base64 import b64encode
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from habitus.memory.kernel.context import Reader
from habitus.memory.recall.records import MEMORIES, PROFILES, Memory, ordinal
from habitus.memory.recall.vectors import PAGE, SPACES, embedded_text, text_digest
from habitus.schemas.recall import MemoriesEmbedded, VectorsDropped
from habitus.service.nightly import embeddings
from habitus.service.nightly.users import User

Run = Callable[..., Awaitable[Any]]  # calls a function with its arguments, off the event loop
_BESIDE_A_VECTOR = 100  # bytes, in an event


class _Page(NamedTuple):
    memories: list[Memory]
    through: int
    is_last: bool


async def embed_new(user: User, name: str, run: Run, now: int) -> str:
    """Returns the model's id, once the memories that there are have its vectors."""
    model, dimensions = await run(embeddings.describe, name)
    while page := await user.read(partial(_next_page, model=model, dimensions=dimensions)):
        encoded = await run(embeddings.encode, name, [embedded_text(m) for m in page.memories])
        vectors = [
            {"place": m.place, "digest": text_digest(m), "vector": b64encode(vector).decode()}
            for m, vector in zip(page.memories, encoded, strict=True)
        ]
        fields = {"model": model, "dimensions": dimensions, "through": page.through}
        await user.write(MemoriesEmbedded.TYPE, now, vectors=vectors, **fields)
        if page.is_last:  # or turns that keep coming would keep it here
            break
    return str(model)


def _next_page(reader: Reader, user_id: str, model: str, dimensions: int) -> _Page | None:
    view = reader.view(user_id)
    profile, space = view.get(PROFILES), view.get(SPACES, model)
    start, stale = (space.through, space.stale) if space else (0, [])
    if profile is None or not (left := len(stale) + max(0, profile.turns - start)):
        return None
    fitting = view.policy.max_event_bytes // 2 // (dimensions * 4 // 3 + _BESIDE_A_VECTOR)
    most = max(1, min(PAGE, fitting))
    places = [*stale[:most], *range(start, min(profile.turns, start + most - len(stale)))]
    memories = view.get_many(MEMORIES, ((ordinal(place), "") for place in places))
    return _Page(memories, max(start, places[-1] + 1), left <= most)


async def drop_others(user: User, model: str, now: int) -> None:
    """Deletes the vectors of every model but this one."""
    while others := set(await user.read(lambda r, name: r.view(name).keys(SPACES))) - {model}:
        await user.write(VectorsDropped.TYPE, now, model=min(others))
