"""Tasks that run beside the engine, in a worker or in an embedded server.

Each is given a backend, runs until it is cancelled, and must never hold up the event loop. It may
return at once if it is switched off. If it raises a `HabitusError` other than `Unavailable`, as
for a bad setting, the process stops; after any other failure it is started again.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog

from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.settings import from_environment
from habitus.service import erasure, webhook
from habitus.service.backend import Backend
from habitus.service.nightly import backfill, scheduler
from habitus.service.webhook_settings import WebhookSettings

log = structlog.get_logger()
Task = Callable[[Backend], Awaitable[None]]

TASKS: list[Task] = [webhook.run, scheduler.run, backfill.run, erasure.run]


async def keep_running(task: Task, backend: Backend) -> None:
    while True:
        try:
            return await task(backend)
        except Unavailable as error:
            log.warning("waiting", task=task.__module__, cause=str(error))
        except HabitusError:
            raise
        except Exception:
            log.exception("a task failed", task=task.__module__)
        await asyncio.sleep(5)


def check_settings() -> None:
    from_environment(WebhookSettings)
    from_environment(NightlySettings)


@asynccontextmanager
async def without_workers(backend: Backend) -> AsyncIterator[None]:
    """A file has no workers, so whoever serves it runs their tasks."""
    tasks = []
    if backend.settings.database is not None:
        check_settings()
        tasks = [asyncio.create_task(keep_running(task, backend)) for task in TASKS]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
