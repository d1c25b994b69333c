"""`habitus migrate`, `worker` and `serve`: the production processes."""

import asyncio
import socket
from pathlib import Path
from typing import Annotated

import structlog
import typer

from habitus.cli.collector import tune_gc
from habitus.cli.connection import connected
from habitus.cli.diagnostics import log_to_stderr
from habitus.schemas.errors import HabitusError
from habitus.schemas.findings import Blocked
from habitus.schemas.settings import Settings, load_settings

app = typer.Typer()
log = structlog.get_logger()


@app.command()
def migrate() -> None:
    """Create or update the tables and topics. It is safe to run again."""
    from habitus.cli.findings_text import print_findings

    settings = load_settings()
    try:
        done = connected("default", lambda session: session.backend.set_up(), settings)
    except Blocked as error:
        print_findings(error.findings, err=True)
        raise
    print(*done or ["Nothing to do."], sep="\n", flush=True)
    if settings.database is None:
        from habitus.streams.admin import review_topics

        print_findings(asyncio.run(review_topics(settings)), err=True)


@app.command()
def worker(
    ready_file: Annotated[
        Path | None, typer.Option(help="Created once this worker is reading its partitions.")
    ] = None,
) -> None:
    """Run the agents. Start as many workers as you like, up to one a partition."""
    settings, on_ready = _settings(), ready_file.touch if ready_file else lambda: None

    async def run() -> None:
        if settings.database is not None:
            from habitus.drivers.embedded.worker import run_worker

            await run_worker(settings, on_ready)
        else:
            from habitus.agents.worker import Worker
            from habitus.storage.redis.connection import refuse_cluster

            await refuse_cluster(settings.address("redis_url"))
            await Worker(settings, on_ready).run()

    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(run())


@app.command()
def serve() -> None:
    """Run the HTTP server, on PORT."""
    import uvicorn

    from habitus.api.access.binding import check_bind
    from habitus.api.app import create_app

    settings = _settings()
    check_bind(settings)
    asyncio.run(_check_start(settings))
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise HabitusError(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    api = create_app(settings)
    config = uvicorn.Config(api, log_config=None, access_log=False, timeout_graceful_shutdown=5)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            api.state.rule_feed.close()  # the application is told only once all requests are over
            await super().shutdown(sockets)

    log.info("serving", host=settings.host, port=settings.port)
    Server(config).run([listener])


def _new_loop() -> asyncio.AbstractEventLoop:
    """The one that uvicorn gives the server."""
    from uvicorn.loops.auto import auto_loop_factory

    return auto_loop_factory()()


def _settings() -> Settings:
    settings = load_settings()
    if settings.database is None:
        for service in ("kafka", "postgres_url", "redis_url"):
            settings.address(service)
    log_to_stderr(settings.log_level)
    tune_gc()
    return settings


async def _check_start(settings: Settings) -> None:
    """What is wrong, and not just away, ends the command with its own message."""
    if settings.database is None:
        from habitus.storage.redis.connection import refuse_cluster
        from habitus.streams.probe import check_admitted

        await refuse_cluster(settings.address("redis_url"))
        await check_admitted(settings)
        return
    from habitus.drivers.connect import backend_for
    from habitus.service import background

    async with backend_for(settings):
        background.check_settings()
