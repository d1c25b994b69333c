"""A process that only keeps a file's time: its ticks, its nightly jobs and its webhook."""

import asyncio
import signal
from collections.abc import Callable

from habitus.drivers.embedded.backend import EmbeddedBackend
from habitus.schemas.settings import Settings
from habitus.service import background


async def run_worker(settings: Settings, on_ready: Callable[[], None]) -> None:
    """Until SIGTERM or SIGINT."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with EmbeddedBackend(settings) as backend, background.without_workers(backend):
        on_ready()
        await stopping.wait()
