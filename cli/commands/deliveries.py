"""`habitus deliveries`."""

from collections.abc import Awaitable, Callable
from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import counted, show, table
from habitus.cli.printing import print_json, say
from habitus.cli.rules.options import Limit, Offset, checked_id, is_bare
from habitus.schemas.errors import HabitusError
from habitus.service import deliveries
from habitus.service.session import Session

app = typer.Typer(
    name="deliveries", help="List what the webhook's receiver has not taken, and send it again."
)

Id = Annotated[
    str | None, typer.Argument(metavar="[ID]", callback=checked_id, help="Its webhook-id.")
]
All = Annotated[bool, typer.Option("--all", help="All of the tenant's.")]
_COLUMNS = ("id", "kept_at", "user_id", "kind", "attempts", "status", "due_at", "summary")


@app.callback(invoke_without_command=True)
def bare(
    context: typer.Context, as_json: JsonOption = False, tenant: TenantOption = "default"
) -> None:
    if is_bare(context):
        list_deliveries(as_json=as_json, tenant=tenant)


@app.command("list")
def list_deliveries(
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the kept deliveries, oldest first."""
    found = connected(tenant, lambda session: deliveries.list_kept(session, limit + 1, offset))
    page = [delivery.model_dump() for delivery in found[:limit]]
    if as_json:
        print_json(page)
    elif page:
        header = [name.partition("_")[0].upper() for name in _COLUMNS]
        show(table(header, ([one[name] or "-" for name in _COLUMNS] for one in page)))
    else:
        say("None.")
    if len(found) > limit:
        say(f"There are more: go on with --offset {offset + limit}.")


@app.command()
def resend(delivery_id: Id = None, every: All = False, tenant: TenantOption = "default") -> None:
    """Have a worker try one now, or all."""
    changed = _change(tenant, delivery_id, every, deliveries.resend, deliveries.resend_all)
    say(f"A worker will try {changed} now.")


@app.command()
def discard(delivery_id: Id = None, every: All = False, tenant: TenantOption = "default") -> None:
    """Give one up, or all. Their questions stay open."""
    changed = _change(tenant, delivery_id, every, deliveries.discard, deliveries.discard_all)
    say(f"Discarded {changed}.")


def _change(
    tenant: str,
    delivery_id: str | None,
    every: bool,
    to_one: Callable[[Session, str], Awaitable[None]],
    to_all: Callable[[Session], Awaitable[int]],
) -> str:
    if every == (delivery_id is not None):
        raise HabitusError("give either a delivery's id or --all")
    if delivery_id is None:
        return counted(connected(tenant, to_all), "delivery", "deliveries")
    connected(tenant, lambda session: to_one(session, delivery_id))
    return "1 delivery"
