"""`habitus playbook`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel, ValidationError

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.memory.recall import queries
from habitus.schemas import nightly
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError, Unavailable, describe
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.recall import BulletDeleted, PlaybookRolledBack
from habitus.schemas.settings import from_environment
from habitus.service.nightly.users import User

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
app = typer.Typer(name="playbook", help="Show and evolve a user's playbook; run the nightly jobs.")

UserArgument = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]
_DAY = "YYYY-MM-DD"


@app.command("show")
def show_playbook(
    user: UserArgument,
    version: Annotated[int | None, typer.Option(help="Default: the latest.")] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show the playbook."""
    found = _as(tenant, user, lambda u: u.read(partial(queries.playbook, version=version)))
    bullets = [bullet for section in found["sections"].values() for bullet in section]
    if as_json:
        print_json(found)
    elif bullets:
        rows = ((b["bulletId"], str(b["helpful"]), str(b["harmful"]), _line(b)) for b in bullets)
        show(table(("ID", "HELPFUL", "HARMFUL", f"VERSION {found['metadata']['version']}"), rows))
    else:
        say("The playbook is empty.")


@app.command()
def history(
    user: UserArgument,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 100,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the versions, newest first, with their scores on held-out feedback."""
    found = _as(tenant, user, lambda u: u.read(partial(queries.history, limit=limit, offset=0)))
    if as_json:
        return print_json(found)
    columns = ("version", "time", "change", "bullets", "tokens")
    rows = [(*(str(v[c]) for c in columns), _scores(v["evidence"])) for v in found["items"]]
    if rows:
        show(table((*(column.upper() for column in columns), "HELD OUT"), rows))
    run = found["last_run"]
    say(f"Last run: {run['time']}, {run['status']}. {run['note']}" if run else "Never evolved.")
    return None


@app.command()
def diff(
    user: UserArgument,
    old: Annotated[int | None, typer.Option("--from", help="Default: the one before.")] = None,
    new: Annotated[int | None, typer.Option("--to", help="Default: the latest.")] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show what changed between two versions."""
    found = _as(tenant, user, lambda u: u.read(partial(queries.diff, old=old, new=new)))
    if as_json:
        return print_json(found)
    for change in found["changes"]:
        for sign, b in (("-", change["before"]), ("+", change["after"])):
            if b is not None:
                print(f"{sign} {b['bulletId']} [+{b['helpful']} -{b['harmful']}] {_line(b)}")
    return None


@app.command()
def rollback(user: UserArgument, version: int, tenant: TenantOption = "default") -> None:
    """Make a new version with the bullets of an earlier one."""
    _as(tenant, user, lambda u: u.write(PlaybookRolledBack.TYPE, wall_clock(), version=version))
    say(f"The playbook has the bullets of version {version}.")


@app.command()
def delete(user: UserArgument, bullet_id: str, tenant: TenantOption = "default") -> None:
    """Make a new version without one bullet."""
    _as(tenant, user, lambda u: u.write(BulletDeleted.TYPE, wall_clock(), bullet_id=bullet_id))
    say(f"Deleted {bullet_id}.")


@app.command()
def evolve(
    user: UserArgument,
    start: Annotated[str | None, typer.Option(metavar=_DAY, help="Of the recalls.")] = None,
    end: Annotated[str | None, typer.Option(metavar=_DAY)] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it ran lately.")] = False,
    tenant: TenantOption = "default",
) -> None:
    """Learn from the recall log now."""
    from habitus.service.nightly.jobs import evolve

    request = _checked(nightly.EvolveRequest, dateRange={"start": start, "end": end}, force=force)
    settings = from_environment(NightlySettings)
    reply = _as(tenant, user, lambda u: evolve(u, request, settings, wall_clock()))
    print_json(reply.model_dump(exclude_none=True))
    if reply.reason is not None:
        raise Unavailable(reply.reason)


@app.command()
def compress(
    user: UserArgument,
    older_than_days: Annotated[float | None, typer.Option(help="Default: 30.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    tenant: TenantOption = "default",
) -> None:
    """Merge and condense old memories. What is cut cannot be brought back."""
    from habitus.service.nightly.jobs import compress

    days = _checked(nightly.CompressRequest, olderThanDays=older_than_days).olderThanDays
    age = from_environment(NightlySettings).compress_after_days if days is None else days
    reply = _as(tenant, user, lambda u: compress(u, age, wall_clock(), dry_run=dry_run))
    print_json(reply.model_dump())


@app.command()
def digest(
    user: UserArgument,
    date: Annotated[str | None, typer.Option(metavar=_DAY, help="Default: today.")] = None,
    timezone: str = "UTC",
    tenant: TenantOption = "default",
) -> None:
    """Show the most telling turns of a day."""
    from habitus.service.nightly.jobs import digest

    request = _checked(nightly.DigestRequest, date=date, timezone=timezone)
    print_json(_as(tenant, user, lambda u: digest(u, request, wall_clock())).model_dump())


def _as(tenant: str, user_id: str, work: Callable[[User], Awaitable[T]]) -> T:
    return connected(tenant, lambda session: work(User.named(session, user_id)))


def _checked(model: type[M], **fields: Any) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise HabitusError(describe(error)) from None


def _line(bullet: Json) -> str:
    words = bullet.get("strategy") or bullet.get("rule") or bullet["correction"]
    effect = bullet["effect"]
    note = (
        "advice" if effect is None else f"{effect['weight']:+g}" if effect["weight"] else "filter"
    )
    return f"{bullet['condition']}: {words} ({note})"


def _scores(evidence: Json) -> str:
    before, after = evidence["score_before"], evidence["score_after"]
    return "" if before is None else f"{before:.2f} to {after:.2f} on {evidence['held_out']}"
