"""`habitus move`: from an SQLite file to the full stack."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from habitus.cli.connection import JsonOption
from habitus.cli.database import naming
from habitus.cli.maintenance import counted, progress
from habitus.cli.printing import print_json
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import load_settings

if TYPE_CHECKING:
    from habitus.drivers.embedded.move import Moved

app = typer.Typer()
_VARIABLE = "HABITUS_DATABASE"


@app.command()
def move(
    file: Annotated[
        Path | None, typer.Argument(help=f"The SQLite file. By default {_VARIABLE}.")
    ] = None,
    database: Annotated[Path | None, typer.Option(metavar="FILE", help="The same.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Move an SQLite file to an empty full stack, which may be running. It is safe to run again."""
    from habitus.cli.diagnostics import silence_libraries
    from habitus.drivers.embedded import move as moving
    from habitus.drivers.stack.backend import StackBackend
    from habitus.storage.sqlite.file import SqliteFile

    path = file or database or load_settings().database
    if path is None or database not in (None, path):
        raise HabitusError("name the one file to move: habitus move FILE")
    with naming(""):
        settings = load_settings()

    async def run() -> "Moved":
        with closing(SqliteFile(path, settings.wait_seconds, create=False)) as source:
            async with StackBackend(settings) as stack:
                with progress() as report:
                    return await moving.move(source, stack, report)

    silence_libraries()
    done = asyncio.run(run())
    if as_json:
        print_json({"file": str(path)} | done._asdict())
    elif not done.tables:
        print(f"{path} was moved to this stack at {done.moved_at}. Nothing is left to do.")
    else:
        rows = counted(sum(done.tables.values()), "row")
        print(
            f"Moved {rows} of {path} to the stack's {counted(done.partitions, 'partition')}.\n"
            "Point your programs at the stack, and take a backup: a replay cannot start from "
            "before this.\nThen delete the file. It takes no events, and no erasure reaches it."
        )
