"""`habitus simulate`."""

from pathlib import Path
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
    lines = read_events(file)
    # A program at the other end of a pipe may wait for each answer before it writes again.
    each_at_once = (simulator.feed(raw, line) for line, raw in lines)
    for outputs in simulator.play(lines) if file != "-" and Path(file).is_file() else each_at_once:
        refused = refused or any(output["type"] == DeadLetter.TYPE for output in outputs)
        print_json_lines(outputs)
    if strict and refused:
        raise typer.Exit(1)
