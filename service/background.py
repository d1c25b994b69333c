"""Tasks that run in every worker beside the stream. They must never hold up its event loop.

Each is given the settings, opens its own connections, and runs until it is cancelled. It may
return at once if it is switched off. If it raises a `HabitusError` other than `Unavailable`, as
for a bad setting, the worker stops; after any other failure it is started again.
"""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.settings import Settings
from habitus.service import erasure, webhook
from habitus.service.nightly import scheduler

log = structlog.get_logger()
Task = Callable[[Settings], Awaitable[None]]

TASKS: list[Task] = [webhook.run, scheduler.run, erasure.run]


async def keep_running(task: Task, settings: Settings) -> None:
    while True:
        try:
            return await task(settings)
        except Unavailable as error:
            log.warning("waiting", task=task.__module__, cause=str(error))
        except HabitusError:
            raise
        except Exception:
            log.exception("a task failed", task=task.__module__)
        await asyncio.sleep(5)
