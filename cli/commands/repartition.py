"""`habitus repartition`: go over to more partitions."""

from typing import TYPE_CHECKING, Annotated

import typer

from habitus.cli.connection import JsonOption, connected, full_stack
from habitus.cli.maintenance import counted, progress
from habitus.cli.printing import print_json

if TYPE_CHECKING:
    from habitus.drivers.replay.repartitioning import Repartitioned
    from habitus.service.session import Session

app = typer.Typer()


@app.command()
def repartition(
    partitions: Annotated[int, typer.Argument(min=1, max=1024, help="The new number.")],
    as_json: JsonOption = False,
) -> None:
    """Grow the topics and lay the state out for them. Stop the workers first."""
    from habitus.cli.replaying import audit
    from habitus.drivers.replay import repartitioning
    from habitus.drivers.replay.context import open_context

    async def work(session: "Session") -> "Repartitioned":
        store, rule_cache = full_stack(session).store, full_stack(session).rule_cache
        with progress() as report:
            async with open_context(session.settings, store, report) as context:
                await context.database.exclude_other_maintenance()
                async with audit(session, "repartitioned", str(partitions)):
                    return await repartitioning.repartition(
                        context, store.database, rule_cache, partitions
                    )

    done = connected("default", work)
    if as_json:
        print_json(done._asdict())
        return
    if done.grown_topics:
        print(f"Added partitions to {counted(len(done.grown_topics), 'topic')}.")
    if done.before != done.partitions:
        print(
            f"Answered {counted(done.records, 'waiting record')}, and laid the state out for "
            f"{done.partitions} partitions.\n"
            "Start the workers, and take a backup: a replay cannot start from before this."
        )
    elif not done.grown_topics:
        print("Nothing to do.")
