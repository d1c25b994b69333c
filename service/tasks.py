"""Running work side by side. An error is raised as it is, where a task group would wrap it."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any


async def first_to_end(*work: Coroutine[Any, Any, None]) -> None:
    """Cancels the others."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def all_to_end(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """A failure is raised once all have ended, so that none runs on unseen."""
    for error in await asyncio.gather(*work, return_exceptions=True):
        if error is not None:
            raise error
