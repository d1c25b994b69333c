"""`habitus up`, `down` and `status`.

They read the environment alone, so a damaged address file cannot keep them from mending it.
"""

from typing import Annotated

import typer

from habitus.local import Stack
from habitus.local.progress import say
from habitus.schemas.settings import Settings, from_environment

app = typer.Typer()


@app.command()
def up() -> None:
    """Start Kafka, Postgres, Redis, a worker and the API locally, or whichever has died."""
    settings = from_environment(Settings)
    started = Stack(settings).up()
    print(started.table())
    elsewhere = [
        f"HABITUS_{name.upper()}"
        for name, address in started.addresses().items()
        if getattr(settings, name) not in (None, address)
    ]
    if elsewhere:
        say(f"warning: other commands will not use this stack while {', '.join(elsewhere)} is set")


@app.command()
def down() -> None:
    """Stop the local stack, and keep its data."""
    say("stopped" if Stack(from_environment(Settings)).down() else "nothing was running")


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the password.")] = False,
) -> None:
    """Show the processes and addresses of the local stack."""
    found = Stack(from_environment(Settings)).status()
    print(found.model_dump_json(indent=2) if as_json else found.table())
