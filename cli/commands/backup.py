"""`habitus backup`: every table as of one moment, in one file."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from habitus.cli.connection import JsonOption, connected
from habitus.cli.maintenance import counted, progress
from habitus.cli.printing import print_json
from habitus.engine.recorded import RELEASE
from habitus.schemas.envelope import Json
from habitus.schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from habitus.service.session import Session

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file, or a folder to write a dated one in.")],
    as_json: JsonOption = False,
) -> None:
    """Write a backup, while the workers run. It also serves as a snapshot for `replay`."""
    if file.is_dir():
        file /= f"habitus-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
    settings = load_settings()
    about, rows = (_of_the_stack if settings.database is None else _of_a_file)(settings, file)
    size = file.stat().st_size
    if as_json:
        print_json({"file": str(file), "bytes": size} | about | {"tables": rows})
    else:
        print(f"Wrote {file}: {counted(sum(rows.values()), 'row')}, {size:,} bytes.")


def _of_the_stack(settings: Settings, file: Path) -> tuple[Json, dict[str, int]]:
    from habitus.storage.postgres.backup.taking import take_backup
    from habitus.storage.postgres.connection import pinned

    async def work(session: "Session") -> tuple[Json, dict[str, int]]:
        # Unlike other commands it takes a database that is not yet migrated for this release.
        async with pinned(settings.address("postgres_url"), standby_too=True) as database:
            with progress() as report:
                stamp, rows = await take_backup(
                    database, file, RELEASE, lambda done: report("Rows written", done, 0)
                )
        return msgspec.to_builtins(stamp), rows

    return connected("default", work, settings)


def _of_a_file(settings: Settings, file: Path) -> tuple[Json, dict[str, int]]:
    from habitus.storage.sqlite.backup import take_backup
    from habitus.storage.sqlite.file import SqliteFile

    assert settings.database is not None
    with closing(SqliteFile(settings.database, settings.wait_seconds, create=False)) as source:
        taken_at, rows = take_backup(source, file)
    return {"release": RELEASE, "taken_at": taken_at}, rows
