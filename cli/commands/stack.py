"""`habitus up`, `down` and `status`."""

from typing import Annotated

import typer

from habitus.cli.stack import Stack
from habitus.cli.stack.progress import say
from habitus.schemas.settings import load_settings

app = typer.Typer()


@app.command()
def up() -> None:
    """Start Kafka, Postgres, Redis, a worker and the API on this machine, or whichever has died."""
    print(Stack(load_settings()).up().table())


@app.command()
def down() -> None:
    """Stop the local stack. Its data are kept."""
    say("stopped" if Stack(load_settings()).down() else "nothing was running")


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with passwords.")] = False,
) -> None:
    """Show the processes and addresses of the local stack."""
    found = Stack(load_settings()).status()
    print(found.model_dump_json(indent=2) if as_json else found.table())
