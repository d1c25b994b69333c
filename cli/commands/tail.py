"""`habitus tail`."""

import sys
from contextlib import aclosing
from typing import Annotated

import typer

from habitus.cli.connection import connected
from habitus.cli.printing import say
from habitus.engine.topics import Topics
from habitus.schemas.clock import wall_clock
from habitus.schemas.decode import peek
from habitus.schemas.errors import HabitusError
from habitus.service.session import Session

app = typer.Typer()


@app.command()
def tail(
    topic: Annotated[
        str | None, typer.Argument(help="Such as rule-commands. Default: all.")
    ] = None,
    from_beginning: Annotated[
        bool, typer.Option("--from-beginning", help="Start with what the topics hold.")
    ] = False,
    follow: Annotated[bool, typer.Option(help="Wait for more, or stop at the end.")] = True,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
) -> None:
    """Follow outputs, as JSON Lines."""

    async def run(session: Session) -> None:
        names = _chosen(Topics(session.settings.topic_prefix), topic)
        since = 0 if from_beginning else wall_clock()
        if follow:
            say(f"Following {', '.join(names)}. Ctrl-C stops.")
        async with aclosing(session.backend.log.read_since(names, since, follow=follow)) as records:
            async for record in records:
                if record.value and tenant in (None, tenant and peek(record.value).get("tenant")):
                    sys.stdout.buffer.write(record.value + b"\n")
                    sys.stdout.buffer.flush()

    connected("default", run)


def _chosen(topics: Topics, name: str | None) -> list[str]:
    if name is None:
        return topics.outputs
    for topic in (*topics.outputs, *topics.inputs):
        if topic in (name, topics.prefix + name):
            return [topic]
    known = ", ".join(topic.removeprefix(topics.prefix) for topic in topics.outputs)
    raise HabitusError(f"no topic {name}: the outputs are {known}")
