"""`habitus chat`."""

import typer

app = typer.Typer()


@app.command()
def chat() -> None:
    """Try procedures in a conversation about an example task list. Needs no services."""
    from habitus.cli.chat.host import Host
    from habitus.cli.chat.tasks import TaskList
    from habitus.cli.chat.terminal import converse
    from habitus.engine.simulator import Simulator
    from habitus.schemas.settings import Settings, from_environment

    converse(Host(Simulator(from_environment(Settings)), TaskList()))
