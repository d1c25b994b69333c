"""`habitus guidance`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json
from habitus.cli.rules.options import Limit, Offset, listed
from habitus.memory.guidance import queries
from habitus.memory.guidance.process_map import HandOver, ProcessMap, Step
from habitus.memory.guidance.queries import Guidance
from habitus.service.guidance import summary
from habitus.service.guidance.captions import counted, share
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
    whole, accuracy = found.process_map, found.accuracy
    yield f"{counted(whole.runs, 'run')}: {whole.completed:,} completed, {whole.failed:,} failed."
    if accuracy.scored:
        ours, plain = (hits / accuracy.scored for hits in (accuracy.hits, accuracy.baseline_hits))
        yield f"Next step predicted: {ours:.1%}. By a plain baseline: {plain:.1%}."
    yield summary.method(accuracy)
    yield ""
    for first, *others in summary.grouped(found.conditions):
        yield first["text"] + (f" ({len(others)} more like it)" if others else "")
    if not found.conditions:
        yield summary.NO_CONDITIONS
    if whole.steps:
        yield from _tables(whole)


def _tables(whole: ProcessMap) -> Iterator[str]:
    steps = [
        (one.name, *_runs(one), one.times, one.failures, one.rejections) for one in whole.steps
    ]
    header = "RUNS", "RUNS THAT FAILED", "TIMES"
    yield from _commonest(("STEP", *header, "FAILURES", "REJECTIONS"), steps, whole.steps_left_out)
    hand_overs = [
        (one.source or "(start)", one.target or "(end)", *_runs(one), one.count)
        for one in whole.hand_overs
    ]
    yield from _commonest(("FROM", "TO", *header), hand_overs, whole.hand_overs_left_out)


def _runs(part: Step | HandOver) -> tuple[int, str]:
    return part.runs, share(part.failed_runs, part.runs)


def _commonest(
    header: tuple[str, ...], rows: Sequence[Sequence[object]], left_out: int
) -> Iterator[str]:
    yield ""
    yield from table(header, rows[:_MOST_ROWS])
    if more := len(rows[_MOST_ROWS:]) + left_out:
        yield f"and {counted(more, 'rarer one')}"
