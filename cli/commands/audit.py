"""`habitus audit`."""

from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.cli.rules.options import Limit, Offset, checked_id
from habitus.service.access.audit import Change, trail
from habitus.service.explain import parse_since
from habitus.service.rules import now
from habitus.service.session import Session

app = typer.Typer()

_COLUMNS = ("time", "actor", "scope", "via", "action", "user_id", "decided_by", "outcome", "target")


@app.command()
def audit(
    user: Annotated[
        str | None, typer.Option("--user", "-u", callback=checked_id, help="Whose things changed.")
    ] = None,
    actor: Annotated[
        str | None, typer.Option(callback=checked_id, help="By whom: key:ID or os:NAME.")
    ] = None,
    action: Annotated[
        str | None, typer.Option(callback=checked_id, help="Such as rule-saved.")
    ] = None,
    since: Annotated[str | None, typer.Option(help="A time, or a span: 24h.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List who changed what in a tenant, and in the whole installation, newest first."""
    start = None if since is None else parse_since(since, now())

    async def read(session: Session) -> list[Change]:
        return await trail(
            session.backend.store.database,
            [session.tenant, ""],
            user_id=user,
            actor=actor,
            action=action,
            since=start,
            limit=limit + 1,
            offset=offset,
        )

    found = connected(tenant, read)
    page = [change.model_dump() for change in found[:limit]]
    if as_json:
        print_json(page)
    elif page:
        header = [name.removesuffix("_id").upper() for name in _COLUMNS]
        show(table(header, ([change[name] or "" for name in _COLUMNS] for change in page)))
    else:
        say("None.")
    if len(found) > limit:
        say(f"There are more: go on with --offset {offset + limit}.")
