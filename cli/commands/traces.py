"""`habitus traces`."""

from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.cli.rules.options import Limit, Offset, listed
from habitus.memory.traces import queries
from habitus.memory.traces.queries import ShownStep, ShownTrace
from habitus.schemas.parsing import clean_text

app = typer.Typer()


@app.command()
def traces(
    trace_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A trace's id, or a job's runId.")
    ] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the traces and lineage runs that came lately, or show the steps found in one."""
    if trace_id is None:
        if found := listed(tenant, queries.list_traces, limit, offset, as_json):
            _show_page(found)
        return
    wanted = clean_text(trace_id)
    one = connected(tenant, lambda s: s.read(lambda reader: queries.show_trace(reader, wanted)))
    if as_json:
        print_json(one)
        return
    _show_traces([one])
    if one.steps:
        header = ("STEP", "ROLE", "EFFECT", "STATUS", "ATTEMPTS", "ERRORS")
        show(["", *table(header, map(_step_row, one.steps))])


def _show_page(found: list[ShownTrace]) -> None:
    """The latest first. A job's run that is only a step is shown by its parent."""
    shown = [one for one in found if one.steps or not one.step_of]
    shown.sort(key=lambda one: one.steps[0].started_at if one.steps else "", reverse=True)
    _show_traces(shown)
    if left_out := len(found) - len(shown):
        say(f"Runs that are only steps of another, and are not listed: {left_out:,}")


def _show_traces(found: list[ShownTrace]) -> None:
    header = ("ID", "WORKFLOW", "USER", "STATUS", "SPANS", "STEPS", "STATE")
    show(table(header, map(_row, found)))


def _row(one: ShownTrace) -> tuple[object, ...]:
    state = f"settles after {one.settles_at[:19]}Z" if one.settles_at else one.state
    if one.step_of and not one.steps:
        state = f"a step of {one.step_of}"
    named = (value or "-" for value in (one.agent_id, one.user_id, one.status))
    return one.id, *named, one.spans, len(one.steps), state


def _step_row(step: ShownStep) -> tuple[object, ...]:
    errors = ", ".join(code or "?" for code in step.errors) or "-"
    return step.name, step.role_id, step.effect or "-", step.status or "-", step.attempts, errors
