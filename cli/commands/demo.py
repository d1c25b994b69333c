"""`habitus demo`."""

import shlex
import signal
import sys
import uuid
from pathlib import Path
from typing import Annotated

import typer

from habitus.cli.connection import connected
from habitus.cli.database import naming
from habitus.cli.demo_story import tell
from habitus.cli.printing import say
from habitus.local import Stack
from habitus.schemas.settings import Settings, from_environment

app = typer.Typer()
_OUTAGE_PORT = 4105  # the stack's server may have the usual one


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the stack running.")] = False,
) -> None:
    """Play a short story through Kafka, and narrate what habitus answers."""
    settings, tenant = from_environment(Settings), f"demo-{uuid.uuid4().hex[:6]}"
    file = settings.home.expanduser().absolute() / "demo-outage.db"
    if settings.kafka is not None:  # the services that the environment names
        _tell(tenant, file)
        _point_to_outage(file)
        return
    stack = Stack(settings)
    was_running = any(process.running for process in stack.status().processes.values())
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        api_url = stack.up().api_url
        _tell(tenant, file)
    finally:
        if not (keep or was_running):
            stack.down()
    if keep or was_running:
        say(f"\nSee it in the console: {api_url}/?tenant={tenant} (`habitus down` stops it)")
    _point_to_outage(file)


def _tell(tenant: str, file: Path) -> None:
    with naming(""):
        connected(tenant, lambda session: tell(session, file))


def _point_to_outage(file: Path) -> None:
    say(f"\nSee the outage at http://127.0.0.1:{_OUTAGE_PORT}/console/dependencies, after:")
    program = shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "habitus" else "habitus"
    say(f"HABITUS_PORT={_OUTAGE_PORT} {program} serve --database {shlex.quote(str(file))}")
