"""`habitus replay`: rebuild the state from the log, to check it or to replace it."""

from pathlib import Path
from typing import Annotated

import typer

from habitus.cli.collector import tune_gc
from habitus.cli.connection import JsonOption
from habitus.schemas.errors import HabitusError
from habitus.schemas.times import parse_time

app = typer.Typer()


@app.command()
def replay(
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare with the live state. This is the default.")
    ] = False,
    into: Annotated[str | None, typer.Option(metavar="NAME", help="Build a copy.")] = None,
    switch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make a copy the live state.")
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the copies.")] = False,
    drop: Annotated[str | None, typer.Option(metavar="NAME", help="Delete a copy.")] = None,
    snapshot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start from a backup.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="With --into: leave out earlier records.")
    ] = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Build, or switch to, a copy that lacks records.")
    ] = False,
    as_json: JsonOption = False,
) -> int:
    """Read the log again. It sends nothing, and the workers may go on running."""
    from habitus.cli import replaying

    others = [listing, *(name is not None for name in (into, switch, drop))]
    if verify + sum(others) > 1:
        raise HabitusError("choose one of --verify, --into, --switch, --list and --drop")
    if since is not None and into is None:
        raise HabitusError("--since needs --into: a state that lacks its past verifies nothing")
    if snapshot is not None and into is None and any(others):
        raise HabitusError("--snapshot goes with --verify or --into")
    if accept_loss and into is None and switch is None:
        raise HabitusError("--accept-loss goes with --into or --switch")
    try:
        time = None if since is None else parse_time(since)
    except ValueError as error:
        raise HabitusError(f"--since: {error}") from None

    tune_gc()
    if into is not None:
        replaying.build(into, snapshot, time, accept_loss, as_json)
    elif switch is not None:
        replaying.switch_to(switch, accept_loss, as_json)
    elif drop is not None:
        replaying.drop(drop, as_json)
    elif listing:
        replaying.show_copies(as_json)
    else:
        return replaying.check(snapshot, as_json)
    return 0
