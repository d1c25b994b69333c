"""How a command reaches the running system."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from habitus.cli.printing import say
from habitus.schemas.errors import HabitusError
from habitus.schemas.parsing import clean_text
from habitus.schemas.settings import Settings, load_settings

if TYPE_CHECKING:
    from habitus.drivers.stack.backend import StackBackend
    from habitus.service.session import Session

T = TypeVar("T")
TenantOption = Annotated[str, typer.Option("--tenant", envvar="HABITUS_TENANT", help="The tenant.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connected(
    tenant: str, work: "Callable[[Session], Awaitable[T]]", settings: Settings | None = None
) -> T:
    """Run `work` against the file or the services that the settings, or else `habitus up`, name."""
    from habitus.cli.diagnostics import silence_libraries
    from habitus.drivers.connect import backend_for
    from habitus.service.session import Session
    from habitus.storage.postgres.url import STANDBY_WILL_DO

    if not 1 <= len(tenant) <= 100 or clean_text(tenant) != tenant:
        raise HabitusError("--tenant: must have 1 to 100 characters of UTF-8")

    chosen = settings or load_settings()

    async def run() -> T:
        STANDBY_WILL_DO.set(True)
        async with backend_for(chosen) as backend:
            if is_new:  # or a misspelt name would pass for an empty memory
                say(f"Created {chosen.database}.")
            return await work(Session(backend, tenant))

    is_new = chosen.database is not None and not chosen.database.expanduser().exists()
    silence_libraries()
    return asyncio.run(run())


def full_stack(session: "Session") -> "StackBackend":
    """For work that only Kafka and Postgres have."""
    from habitus.drivers.stack.backend import StackBackend

    if not isinstance(session.backend, StackBackend):
        raise HabitusError("this command works on the full stack: unset HABITUS_DATABASE")
    return session.backend
