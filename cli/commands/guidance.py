"""`habitus guidance`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from habitus.cli import guidance_text
from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json
from habitus.cli.rules.options import Limit, Offset, listed
from habitus.memory.guidance import queries
from habitus.memory.guidance.queries import Guidance
from habitus.service.guidance import summary
from habitus.service.guidance.workflows import Guide

app = typer.Typer()

_MOST_ROWS = 20


@app.command()
def guidance(
    workflow: Annotated[
        str | None, typer.Argument(help="An `agent_id`, or '' for the runs that have none.")
    ] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the workflows, or show one's conditions, steps, hand-overs and accuracy."""
    if workflow is not None:
        found = connected(tenant, lambda session: Guide().guidance(session, workflow))
        if as_json:
            print_json(found)
        else:
            show(_lines(found))
    elif workflows := listed(tenant, queries.list_workflows, limit, offset, as_json):
        rows = [(w.agent_id or "''", f"{w.last_run_at[:19]}Z", w.conditions) for w in workflows]
        show(table(("WORKFLOW", "LAST RUN", "CONDITIONS"), rows))


def _lines(found: Guidance) -> Iterator[str]:
    yield from guidance_text.figures(found.process_map, found.accuracy)
    yield ""
    for group in summary.grouped(found.conditions):
        yield from guidance_text.sentences(group)
    if not found.conditions:
        yield summary.NO_CONDITIONS
    if found.process_map.steps:
        yield from guidance_text.tables(found.process_map, _MOST_ROWS)
