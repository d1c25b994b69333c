"""Heavy work runs in another process, at low priority. A thread would still hold the GIL."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from anyio import to_process

T = TypeVar("T")
_NICENESS = 10


async def aside(function: Callable[..., T], *arguments: Any) -> T:
    """The process is used again by later jobs, and ends with this one or when cancelled."""
    return await to_process.run_sync(_politely, function, arguments, cancellable=True)


def _politely(function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    os.nice(max(0, _NICENESS - os.nice(0)))
    return function(*arguments)
