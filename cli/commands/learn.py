"""`habitus learn`: what a process log would have taught."""

from pathlib import Path
from typing import Annotated

import typer

from habitus.cli.connection import TenantOption
from habitus.cli.printing import print_json, print_json_lines, say
from habitus.schemas.errors import HabitusError

app = typer.Typer()

_COLUMNS, _OUTCOMES, _OUTPUT = "Reading the log", "How each step went, in CSV and Parquet", "Output"
_LOGS = (
    "CSV, Parquet, XES, OTLP traces, OpenLineage events, Temporal histories, or runs of OpenAI's "
    "and Anthropic's models, gzipped or not. A folder stands for the files in it. "
    "- is standard input."
)


def _column(holds: str, panel: str = _COLUMNS) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        metavar="COLUMN", help=f"The column that holds {holds}.", rich_help_panel=panel
    )
    return option


@app.command()
def learn(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help=_LOGS)],
    case: Annotated[str | None, _column("the case")] = None,
    step: Annotated[str | None, _column("the step's name")] = None,
    time: Annotated[str | None, _column("when it was done")] = None,
    actor: Annotated[str | None, _column("who did it")] = None,
    role: Annotated[str | None, _column("their role")] = None,
    lifecycle: Annotated[str | None, _column("start, complete and so on")] = None,
    attribute: Annotated[
        list[str] | None,
        _column("an attribute of the case. Repeat it. The default is all that look like one"),
    ] = None,
    no_attributes: Annotated[
        bool,
        typer.Option("--no-attributes", help="Read no attributes.", rich_help_panel=_COLUMNS),
    ] = False,
    decimal_comma: Annotated[
        bool | None,
        typer.Option(
            "--decimal-comma/--decimal-point", help="How to read 1,234.", rich_help_panel=_COLUMNS
        ),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option(
            "--day-first/--month-first", help="How to read 01/02/2025.", rich_help_panel=_COLUMNS
        ),
    ] = None,
    time_format: Annotated[
        str | None,
        typer.Option(
            metavar="FORMAT", help="As for strptime: '%d.%m.%Y %H:%M'.", rich_help_panel=_COLUMNS
        ),
    ] = None,
    failed: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="A case with a matching step failed.", rich_help_panel=_COLUMNS
        ),
    ] = None,
    outcome: Annotated[str | None, _column("success, failed and so on", _OUTCOMES)] = None,
    error: Annotated[str | None, _column("a failure's code or message", _OUTCOMES)] = None,
    attempt: Annotated[str | None, _column("the attempt's number", _OUTCOMES)] = None,
    start: Annotated[str | None, _column("when it began", _OUTCOMES)] = None,
    end: Annotated[str | None, _column("when it ended", _OUTCOMES)] = None,
    duration: Annotated[str | None, _column("the seconds that it took", _OUTCOMES)] = None,
    dependency: Annotated[str | None, _column("the service that it calls", _OUTCOMES)] = None,
    effect: Annotated[str | None, _column("read, write or an HTTP method", _OUTCOMES)] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the report as JSON.", rich_help_panel=_OUTPUT)
    ] = False,
    everything: Annotated[
        bool,
        typer.Option("--all", help="List every condition, step and path.", rich_help_panel=_OUTPUT),
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write the report as a page.", rich_help_panel=_OUTPUT
        ),
    ] = None,
    emit: Annotated[
        bool,
        typer.Option(
            "--emit", help="Print the log's events, not a report.", rich_help_panel=_OUTPUT
        ),
    ] = False,
    publish: Annotated[
        bool,
        typer.Option("--publish", help="Teach the running stack, with times moved to end now."),
    ] = False,
    workflow: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The agent_id under which engines will ask about it."),
    ] = None,
    tenant: TenantOption = "default",
    database: Path | None = None,
) -> None:
    """Map a log, find its conditions and paths, and what rules would spare. Needs no services."""
    from habitus.cli.learning import lesson, terminal
    from habitus.service.importers.learning import page
    from habitus.service.importers.logs.model import Options

    if emit and (publish or html):
        raise HabitusError("--emit only prints the events: it cannot go with --publish or --html")
    if emit and database:
        raise HabitusError("--emit only prints the events: it cannot go with --database")
    if not 0 < len(tenant) <= 100:
        raise HabitusError("--tenant must have 1 to 100 characters")
    if workflow is not None and not (0 < len(workflow) <= 255 and workflow.isprintable()):
        raise HabitusError("--workflow must have 1 to 255 printable characters")
    if attribute and no_attributes:
        raise HabitusError("--attribute cannot go with --no-attributes")
    if html:
        _check_destination(html, logs)
    options = Options(
        *(case, step, time, actor, role, lifecycle, day_first, time_format),
        attributes=tuple(attribute or ()) if attribute or no_attributes else None,
        decimal_mark={True: ",", False: ".", None: None}[decimal_comma],
        outcome=outcome,
        error=error,
        attempt=attempt,
        start=start,
        end=end,
        duration=duration,
        dependency=dependency,
        effect=effect,
    )
    prepared = lesson.prepare(logs, options, failed, tenant, workflow)
    if emit:
        for event in prepared.timeline.events(tenant):
            print_json_lines([event])
        return
    if publish or database:
        from habitus.cli.learning import importing

        report = importing.publish(prepared)
    else:
        report = lesson.rehearse(prepared)
    if html:
        page.write(report, logs, html)
        say(f"Wrote {html}")
    if as_json:
        print_json(report.as_json())
    else:
        terminal.show(report, everything)


def _check_destination(html: Path, logs: list[str]) -> None:
    """Before the work, which may take minutes."""
    if html.is_dir() or not html.parent.is_dir():
        raise HabitusError(f"--html {html}: name a file in a directory that exists")
    if any(html.resolve() == Path(log).resolve() for log in logs):
        raise HabitusError(f"--html {html} would overwrite the log")
