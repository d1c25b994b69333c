"""`habitus erase`."""

import sys
from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import counted, show
from habitus.cli.printing import print_json
from habitus.cli.rules.options import checked_user
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import load_settings

app = typer.Typer()


@app.command()
def erase(
    user: Annotated[str, typer.Argument(callback=checked_user, help="The user's id.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Forget a user for good: rules, conversations, procedures and their part in roles' memory."""
    from habitus.service import erasure

    database = load_settings().database
    if database is not None and not database.expanduser().exists():
        raise HabitusError(f"{database} does not exist, so nobody was erased")
    if not yes:
        if not sys.stdin.isatty():
            raise HabitusError("an erasure cannot be undone: confirm it with --yes")
        question = f"Erase {user!r} of the tenant {tenant!r}? This cannot be undone."
        if not typer.confirm(question, err=True):
            raise HabitusError("nothing was erased")
    erased = connected(tenant, lambda session: erasure.erase(session, user))
    if as_json:
        print_json(erased.model_dump())
        return
    stopped = f" Stopped {counted(erased.stopped_steps, 'waiting step')}."
    left = "Kafka holds their events until its retention ends, and older backups hold their rows."
    if database is not None:
        left = "Older backups hold their events and rows."
    show([f"Erased {user}.{stopped * bool(erased.stopped_steps)}", left])
