"""A workflow's guidance, for routes, commands and the console alike."""

import asyncio
from hashlib import sha256

from habitus.memory.guidance import queries
from habitus.memory.guidance.accuracy import Accuracy
from habitus.memory.guidance.process_map import ProcessMap
from habitus.memory.guidance.queries import Guidance
from habitus.schemas.parsing import clean_text
from habitus.service.nightly.subprocesses import run_in_subprocess
from habitus.service.session import Session

_MOST_KEPT = 16
_FEW_BYTES = 16 * 1024  # of examples: some tens of runs


class Guide:
    """Counts one workflow at a time, in another process, and keeps the latest figures.

    They are known by a digest of the runs, so what is flagged or erased is never shown again.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._kept: dict[bytes, tuple[ProcessMap, Accuracy]] = {}

    async def guidance(self, session: Session, agent_id: str | None) -> Guidance:
        agent_id = clean_text(agent_id) if agent_id else None
        async with self._turn:  # also while reading, so that those who wait hold no runs
            found = await session.read(lambda reader: queries.remembered(reader, agent_id))
            digest = sha256(b"".join(found.examples)).digest()
            figures = self._kept.pop(digest, None) or await _figures(found.examples)
            self._kept[digest] = figures
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return Guidance(agent_id, figures[0], found.conditions, figures[1])


async def _figures(examples: list[bytes]) -> tuple[ProcessMap, Accuracy]:
    if sum(map(len, examples)) <= _FEW_BYTES:  # quicker than starting a process
        return await asyncio.to_thread(queries.figures, examples)
    return await run_in_subprocess(queries.figures, examples)
