"""`habitus demo`."""

import signal
import sys
import uuid
from typing import Annotated

import typer

from habitus.cli.connection import connected
from habitus.cli.database import naming
from habitus.cli.demo_story import tell
from habitus.cli.printing import say
from habitus.local import Stack
from habitus.schemas.settings import Settings, from_environment

app = typer.Typer()


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the stack running.")] = False,
) -> None:
    """Play a short story through Kafka, and narrate what habitus answers."""
    settings, tenant = from_environment(Settings), f"demo-{uuid.uuid4().hex[:6]}"
    if settings.kafka is not None:  # the services that the environment names
        _tell(tenant)
        return
    stack = Stack(settings)
    was_running = any(process.running for process in stack.status().processes.values())
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        api_url = stack.up().api_url
        _tell(tenant)
    finally:
        if not (keep or was_running):
            stack.down()
    if keep or was_running:
        say(f"\nSee it in the console: {api_url}/?tenant={tenant} (`habitus down` stops it)")


def _tell(tenant: str) -> None:
    with naming(""):
        connected(tenant, tell)
