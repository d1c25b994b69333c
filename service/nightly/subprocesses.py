"""Heavy work runs in another process, at low priority. A thread would still hold the GIL."""

import asyncio
import io
import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from anyio import to_process

T = TypeVar("T")
_NICENESS = 10


class _Yielding(io.BytesIO):
    """Pickling keeps the GIL until it calls Python code, which it now does for each frame."""

    def write(self, frame: Any) -> int:
        return super().write(frame)


async def run_in_subprocess(function: Callable[..., T], *arguments: Any) -> T:
    """The process is used again by later jobs, and ends with this one or when cancelled."""
    work = _Yielding()
    await asyncio.to_thread(pickle.dump, (function, arguments), work)
    result: T = await to_process.run_sync(_politely, work.getvalue(), cancellable=True)
    return result


def _politely(work: bytes) -> Any:
    """The work comes pickled because numpy reads its number of threads when it is imported."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.nice(max(0, _NICENESS - os.nice(0)))
    function, arguments = pickle.loads(work)
    return function(*arguments)
