"""Compressing a user's old memories."""

import uuid
from collections.abc import Sequence

from habitus.jobs.access import User
from habitus.jobs.aside import aside
from habitus.memory.playbooks.compress import plan
from habitus.memory.playbooks.queries import profile_of
from habitus.memory.playbooks.records import Memory
from habitus.schemas.conversations import MemoriesCompressed
from habitus.schemas.envelope import Json
from habitus.schemas.nightly import CompressReply
from habitus.schemas.policy import Policy
from habitus.schemas.times import DAY

_MERGES_A_PAGE = 200  # so that rule commands never wait long behind one


async def compress(user: User, days: float, now: int, *, dry_run: bool = False) -> CompressReply:
    """Each page is applied whole, so a run that is cut short can simply be run again."""
    profile = await user.read(profile_of)
    policy = await user.read(lambda reader, user_id: reader.view(user_id).policy)
    memories = await user.memories(profile.turns)
    compressed = 0
    for page in await aside(_pages, memories, now - round(days * DAY), policy):
        if dry_run:
            compressed += sum(len(merge["places"]) for merge in page)
        else:
            outputs = await user.write(MemoriesCompressed.TYPE, now, merges=page)
            compressed += sum(output.get("compressed", 0) for output in outputs)
    return CompressReply(
        jobId=f"compress_{uuid.uuid4().hex[:16]}",
        compressedCount=compressed,
        retainedCount=len(memories) - compressed,
    )


def _pages(memories: Sequence[Memory], before: int, policy: Policy) -> list[list[Json]]:
    """A merge that no event could hold is left out."""
    pages: list[list[Json]] = []
    room, most_bytes = 0, policy.max_event_bytes // 2
    for merge in plan(memories, before, policy.compress_passage_characters):
        size = len(merge.model_dump_json().encode()) + 1
        if size > most_bytes:
            continue
        if size > room or len(pages[-1]) == _MERGES_A_PAGE:
            pages.append([])
            room = most_bytes
        pages[-1].append(merge.model_dump())
        room -= size
    return pages
