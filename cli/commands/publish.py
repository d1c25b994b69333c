"""`habitus publish`."""

from typing import Annotated

import typer

from habitus.cli.connection import connected
from habitus.cli.printing import print_json_lines, say
from habitus.cli.publishing import note_publishing, publish_all, publish_and_wait
from habitus.engine.receipts import Outcome
from habitus.service.importers.events import read_events
from habitus.service.session import Session

app = typer.Typer()


@app.command()
def publish(
    file: Annotated[str, typer.Argument(help="JSON Lines or a JSON array; - is standard input.")],
    wait: Annotated[bool, typer.Option("--wait", help="Print all that the events cause.")] = False,
    lockstep: Annotated[bool, typer.Option("--lockstep", help="Wait after each event.")] = False,
    timeout: Annotated[
        float, typer.Option(min=0.1, help="Give up after this many seconds with no answer.")
    ] = 120,
) -> None:
    """Send events to their topics."""
    raws = (raw for _, raw in read_events(file))

    def show(outcome: Outcome) -> None:
        print_json_lines(outcome.outputs if wait else ())

    async def run(session: Session) -> None:
        publisher = session.backend.publisher
        await note_publishing(session, "", "events-published", file)
        if wait or lockstep:
            await publish_and_wait(publisher, raws, show, lockstep=lockstep, timeout=timeout)
        else:
            count = await publish_all(publisher, raws)
            say(f"Published {count:,} event{'' if count == 1 else 's'}.")

    connected("default", run)
