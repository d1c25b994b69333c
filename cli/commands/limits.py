"""`habitus limits`."""

from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.schemas.access import (
    LEAST_REQUEST_BYTES,
    MOST_RATE,
    MOST_REQUEST_BYTES,
    REVOCATION_SECONDS,
    checked_rate,
)
from habitus.schemas.errors import HabitusError
from habitus.service.access.limits import Override, read_overrides, reset_override, set_override
from habitus.service.session import Session

app = typer.Typer(name="limits", help="Set a tenant's own rate and size limits.")

_DONE = f"Servers follow within {REVOCATION_SECONDS} seconds."


@app.command("list")
def list_limits(as_json: JsonOption = False) -> None:
    """List the tenants that have limits of their own."""
    found = connected("default", lambda s: read_overrides(s.backend.store.database))
    if as_json:
        print_json([{"tenant": tenant, **own._asdict()} for tenant, own in found.items()])
    elif found:
        rows = ([tenant, *map(_text, own)] for tenant, own in found.items())
        show(table(("TENANT", "RATE", "BURST", "REQUEST BYTES"), rows))
    else:
        say("None: the servers' settings hold for every tenant.")


@app.command("set")
def set_limits(
    rate: Annotated[
        float | None, typer.Option(help="Requests or events a second. 0 is no limit.")
    ] = None,
    burst: Annotated[
        int | None, typer.Option(min=1, max=MOST_RATE, help="How many at once, and in a list.")
    ] = None,
    request_bytes: Annotated[
        int | None,
        typer.Option(min=LEAST_REQUEST_BYTES, max=MOST_REQUEST_BYTES, help="A request's size."),
    ] = None,
    tenant: TenantOption = "default",
) -> None:
    """Change the limits that are given, and leave the others."""
    try:
        own = Override(rate and checked_rate(rate), burst, request_bytes)
    except ValueError as error:
        raise HabitusError(f"--rate: {error}") from None
    given = [f"{name}={_text(value)}" for name, value in own._asdict().items() if value is not None]
    if not given:
        raise HabitusError("give --rate, --burst or --request-bytes")

    async def work(session: Session) -> None:
        async with session.audited("limits-set", " ".join(given)):
            await set_override(session.backend.store.database, session.tenant, own)

    connected(tenant, work)
    print(_DONE)


@app.command()
def reset(tenant: TenantOption = "default") -> None:
    """Put the tenant back under the servers' settings."""

    async def work(session: Session) -> None:
        async with session.audited("limits-reset"):
            await reset_override(session.backend.store.database, session.tenant)

    connected(tenant, work)
    print(_DONE)


def _text(value: float | None) -> str:
    return "default" if value is None else f"{value:.10g}"
