"""`habitus migrate`, `worker` and `serve`: the production processes."""

import asyncio
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import structlog
import typer

from habitus.cli.collector import tune_gc
from habitus.cli.connection import connected
from habitus.cli.diagnostics import log_to_stderr
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from habitus.service.session import Session

app = typer.Typer()
log = structlog.get_logger()


@app.command()
def migrate() -> None:
    """Create or update the tables and topics. It is safe to run again."""
    for line in connected("default", set_up) or ["Nothing to do."]:
        print(line)


async def set_up(session: "Session") -> list[str]:
    from habitus.storage.postgres.migrate import migrate
    from habitus.streams.admin import check_topics, create_topics

    store = session.gateway.store
    done = [f"Applied {name}." for name in await migrate(store.database)]
    done += [f"Created the topic {name}." for name in await create_topics(session.settings)]
    await store.install((await check_topics(session.settings)).partitions)
    await store.installation()
    return done


@app.command()
def worker(
    ready_file: Annotated[
        Path | None, typer.Option(help="Created once this worker is reading its partitions.")
    ] = None,
) -> None:
    """Run the agents. Start as many workers as you like, up to one a partition."""
    from habitus.agents.worker import Worker

    settings = _settings()

    async def run() -> None:
        await Worker(settings, ready_file.touch if ready_file else lambda: None).run()

    asyncio.run(run())


@app.command()
def serve() -> None:
    """Run the HTTP server, on PORT."""
    import uvicorn

    from habitus.api.access.binding import check_bind
    from habitus.api.app import create_app
    from habitus.streams.probe import check_admitted

    settings = _settings()
    check_bind(settings)
    asyncio.run(check_admitted(settings))
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise HabitusError(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(settings), log_config=None, access_log=False, timeout_graceful_shutdown=5
    )
    log.info("serving", host=settings.host, port=settings.port)
    uvicorn.Server(config).run([listener])


def _settings() -> Settings:
    settings = load_settings()
    for service in ("kafka", "postgres_url", "redis_url"):
        settings.address(service)
    log_to_stderr(settings.log_level)
    tune_gc()
    return settings
