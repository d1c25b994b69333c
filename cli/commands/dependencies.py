"""`habitus dependencies`."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.cli.rules.options import Limit, Offset, checked_id, is_bare, listed
from habitus.memory.fleet import queries
from habitus.memory.fleet.queries import MINUTES_KEPT, RECENT_MINUTES, Span, Standing
from habitus.schemas.clock import wall_clock
from habitus.service import dependencies
from habitus.service.session import Session

app = typer.Typer(name="dependencies", help="Watch, pause and resume the plugins that steps call.")

Plugin = Annotated[str, typer.Argument(callback=checked_id, help="As in a step's `plugin`.")]


@app.callback(invoke_without_command=True)
def bare(
    context: typer.Context, as_json: JsonOption = False, tenant: TenantOption = "default"
) -> None:
    if is_bare(context):
        list_dependencies(as_json=as_json, tenant=tenant)


@app.command("list")
def list_dependencies(
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the plugins that were protected or paused in the last 30 days, the troubled first."""
    query = partial(queries.list_dependencies, now=wall_clock())
    if found := listed(tenant, query, limit, offset, as_json):
        _show_standings(found)


@app.command("show")
def show_dependency(
    plugin: Plugin,
    minutes: Annotated[
        int, typer.Option(min=1, max=MINUTES_KEPT, help="How far back.")
    ] = dependencies.USUAL_MINUTES,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show how one stands, and the states that it was in. With --json, every minute."""
    report = connected(tenant, lambda session: dependencies.report(session, plugin, minutes))
    if as_json:
        print_json(report)
        return
    _show_standings([report.dependency])
    header = ("FROM", "MINUTES", "STATE", "MOST HELD", "CALLS", "ERRORS", "429s", "ERROR RATE")
    show(["", *table(header, map(_span_row, queries.by_state(report.history)))])


@app.command()
def pause(plugin: Plugin, as_json: JsonOption = False, tenant: TenantOption = "default") -> None:
    """Hold every start of a plugin, with or without a rule, until it is resumed."""

    async def work(session: Session) -> tuple[bool, Standing]:
        is_known = await session.read(lambda reader: queries.is_known(reader, plugin))
        return is_known, await dependencies.pause(session, plugin)

    is_known, standing = connected(tenant, work)
    _show_changed(standing, as_json)
    if not is_known:
        say("It was not listed before. Check its spelling: only this very name is held.")


@app.command()
def resume(plugin: Plugin, as_json: JsonOption = False, tenant: TenantOption = "default") -> None:
    """End a pause. A dependency that is down is tried again at once."""
    _show_changed(connected(tenant, lambda s: dependencies.resume(s, plugin)), as_json)


def _show_changed(standing: Standing, as_json: bool) -> None:
    if as_json:
        print_json(standing)
    else:
        _show_standings([standing])


def _show_standings(found: list[Standing]) -> None:
    errors = f"ERROR RATE, {RECENT_MINUTES} MIN"
    show(table(("PLUGIN", "STATE", "SINCE", "HELD", "PACE", errors, ""), map(_row, found)))


def _row(one: Standing) -> tuple[object, ...]:
    pace = "-" if one.pace is None else f"{round(one.pace, 2):g}/s"
    errors = f"{_percent(one.error_rate)} of {one.calls}" if one.calls else "-"
    return one.plugin, one.state, _second(one.since), one.held, pace, errors, "; ".join(_notes(one))


def _notes(one: Standing) -> Iterator[str]:
    if one.for_one_user:
        yield "for one user"
    if one.next_probe_at:
        yield f"next probe from {_second(one.next_probe_at)}"
    if one.retry_after:
        yield f"Retry-After {_second(one.retry_after)}"
    if one.pace is None and one.learned_pace is not None:
        yield f"last learned {round(one.learned_pace, 2):g}/s"


def _span_row(span: Span) -> tuple[object, ...]:
    counts = span.most_held, span.calls, span.errors, span.throttled
    return _second(span.start), span.minutes, span.state, *counts, _percent(span.error_rate)


def _second(time: str) -> str:
    return f"{time[:19]}Z"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
