"""`habitus backup`: every table as of one moment, in one file."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from habitus.cli.connection import JsonOption, connected
from habitus.cli.maintenance import counted, progress
from habitus.cli.printing import print_json

if TYPE_CHECKING:
    from habitus.service.session import Session

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file, or a folder to write a dated one in.")],
    as_json: JsonOption = False,
) -> None:
    """Write a backup, while the workers run. It also serves as a snapshot for `replay`."""
    from habitus.engine.recorded import RELEASE
    from habitus.storage.postgres.backup.taking import take_backup
    from habitus.storage.postgres.connection import pinned

    if file.is_dir():
        file /= f"habitus-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"

    async def work(session: "Session") -> None:
        # Unlike other commands it takes a database that is not yet migrated for this release.
        async with pinned(session.settings.address("postgres_url")) as database:
            with progress() as report:
                stamp, rows = await take_backup(
                    database, file, RELEASE, lambda done: report("Rows written", done, 0)
                )
        size = file.stat().st_size
        if as_json:
            about = msgspec.to_builtins(stamp) | {"tables": rows}
            print_json({"file": str(file), "bytes": size} | about)
        else:
            print(f"Wrote {file}: {counted(sum(rows.values()), 'row')}, {size:,} bytes.")

    connected("default", work)
