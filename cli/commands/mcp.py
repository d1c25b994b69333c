"""`habitus mcp`: the Model Context Protocol over standard input and output."""

import asyncio
from typing import Annotated

import typer

from habitus.cli.connection import TenantOption
from habitus.cli.diagnostics import log_to_stderr
from habitus.cli.printing import say
from habitus.schemas.access import local_principal
from habitus.schemas.errors import HabitusError
from habitus.schemas.parsing import clean_text
from habitus.schemas.settings import from_environment, load_settings

app = typer.Typer()

_NO_USER = "this server acts for no user: whoever set it up must start it with --user NAME"


@app.command()
def mcp(
    user: Annotated[str | None, typer.Option(help="Whose rules and memory apply.")] = None,
    actor: Annotated[str | None, typer.Option(help="Who the model is. Default: the user.")] = None,
    role: Annotated[str | None, typer.Option(help="The role that it reads and teaches.")] = None,
    agent: Annotated[str | None, typer.Option(help="The agent whose rules also apply.")] = None,
    tenant: TenantOption = "default",
) -> None:
    """Serve habitus as tools to an MCP client that starts this command."""
    from habitus.api.mcp.server import serve_stdio
    from habitus.api.mcp.tool import Identity, ToolContext
    from habitus.drivers.connect import backend_for
    from habitus.schemas.nightly_settings import NightlySettings
    from habitus.service import background
    from habitus.service.nightly.recall import Recaller
    from habitus.service.session import Session

    names = {"user": user, "actor": actor, "role": role, "agent": agent, "tenant": tenant}
    for flag, name in names.items():
        longest = 100 if flag == "tenant" else 255
        if name is not None and not (1 <= len(name) <= longest and clean_text(name) == name):
            raise HabitusError(f"--{flag}: must be text of 1 to {longest} characters")
    settings, recaller = load_settings(), Recaller(from_environment(NightlySettings))
    log_to_stderr(settings.log_level)
    backend = backend_for(settings)
    if user is None:
        say(f"habitus: {_NO_USER}")

    # Few clients show why a server exited, and all show why a tool failed.
    def context() -> ToolContext:
        if user is None:
            raise HabitusError(_NO_USER)
        who = Identity(user_id=user, actor_id=actor, role_id=role, agent_id=agent)
        return ToolContext(Session(backend, tenant, local_principal("mcp")), who, recaller)

    async def run() -> None:
        async with backend, background.without_workers(backend):
            await serve_stdio(context)

    asyncio.run(run())
