"""`habitus simulate`."""

from typing import Annotated

import typer

from habitus.cli.printing import print_json_lines
from habitus.engine.simulator import Simulator
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.settings import Settings, from_environment
from habitus.service.importers.events import read_events

app = typer.Typer()


@app.command()
def simulate(
    file: Annotated[str, typer.Argument(help="JSON Lines or a JSON array; - is standard input.")],
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on any dead letter.")] = False,
) -> None:
    """Play events through the core, with no services, and print the outputs."""
    simulator, refused = Simulator(from_environment(Settings)), False
    for line, raw in read_events(file):
        outputs = simulator.feed(raw, line)
        refused = refused or any(output["type"] == DeadLetter.TYPE for output in outputs)
        print_json_lines(outputs)
    if strict and refused:
        raise typer.Exit(1)
