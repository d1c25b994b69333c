"""How a command reaches the running system."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from habitus.schemas.errors import HabitusError
from habitus.schemas.parsing import clean_text
from habitus.schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from habitus.service.session import Session

T = TypeVar("T")
TenantOption = Annotated[str, typer.Option("--tenant", envvar="HABITUS_TENANT", help="The tenant.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connected(
    tenant: str, work: "Callable[[Session], Awaitable[T]]", settings: Settings | None = None
) -> T:
    """Run `work` against the services that the settings, or else `habitus up`, name."""
    from habitus.cli.diagnostics import silence_libraries
    from habitus.service.session import Gateway, Session

    if not 1 <= len(tenant) <= 100 or clean_text(tenant) != tenant:
        raise HabitusError("--tenant: must have 1 to 100 characters of UTF-8")

    async def run() -> T:
        async with Gateway(settings or load_settings()) as gateway:
            return await work(Session(gateway, tenant))

    silence_libraries()
    return asyncio.run(run())
