"""`habitus restore`: put a backup into the database, and bring it up to date."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from habitus.cli.collector import tune_gc
from habitus.cli.connection import JsonOption, connected, full_stack
from habitus.cli.maintenance import counted, print_reasons, progress, stack_backup
from habitus.cli.printing import print_json
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import load_settings

if TYPE_CHECKING:
    from habitus.drivers.replay.context import Report
    from habitus.drivers.replay.restoring import Restored
    from habitus.service.session import Session

app = typer.Typer()


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `habitus backup` wrote.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Even if the database is in use.")
    ] = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Even if records since the backup are gone.")
    ] = False,
    resend: Annotated[
        bool, typer.Option("--resend", help="Let the workers answer all since the backup again.")
    ] = False,
    erasures_from: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A later backup, whose erasures must hold.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Restore a backup, whole or not at all. It sends nothing."""
    from habitus.drivers.embedded.restore import restore as restore_to_file
    from habitus.drivers.replay import restoring
    from habitus.drivers.replay.history import Inexact

    def to_the_stack(report: "Report") -> "tuple[Restored, str]":
        backup, later = stack_backup(file), stack_backup(erasures_from) if erasures_from else None
        choices = restoring.Choices(
            replace=replace, accept_loss=accept_loss, resend=resend, erasures_from=later
        )

        async def work(session: "Session") -> "Restored":
            rule_cache = full_stack(session).rule_cache
            return await restoring.restore(settings, rule_cache, backup, choices, report)

        return connected("default", work, settings), backup.stamp.taken_at

    def to_a_file(report: "Report") -> "tuple[Restored, str]":
        if resend:
            raise HabitusError(
                "--resend: a file stores each answer with its event, so none is left to send"
            )
        return restore_to_file(
            settings,
            file,
            report,
            replace=replace,
            accept_loss=accept_loss,
            erasures_from=erasures_from,
        )

    settings = load_settings()
    tune_gc()
    try:
        with progress() as report:
            done, taken_at = (to_the_stack if settings.database is None else to_a_file)(report)
    except Inexact as error:
        raise HabitusError(
            f"nothing was restored: {error}; take a later backup, or go on without that with "
            "--accept-loss"
        ) from None
    if as_json:
        print_json({"taken_at": taken_at} | asdict(done))
    else:
        _print(done, taken_at)


def _print(done: "Restored", taken_at: str) -> None:
    print(f"Restored the backup of {taken_at}.")
    records = counted(done.records, "later record")
    if done.order == "recorded":
        print(f"Applied {records} in the recorded order. Nothing will be sent again.")
        if done.former is not None:
            print(f"To go back: habitus replay --switch {done.former}")
    elif done.order == "none":
        print(
            "It holds nothing that happened since. Erase again any user whose erasure it cannot "
            "know of, and check `habitus keys list` for keys that were revoked."
        )
    else:
        print(
            f"Applied {records}, merged anew and with nothing sent. The workers read on from "
            "there: what they answer a second time has the id that it had.\n"
            "Check `habitus keys list`: the backup knows of no key made or revoked since."
        )
    print_reasons("It is not exact:", done.reasons)
    if done.reasons and done.order == "merged anew":
        print("Erase again any user who was erased in records that are gone. Then take a backup.")
