"""`habitus dead-letters`."""

import sys
from collections import Counter
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.cli.rules.options import AnyUser, Limit, checked_id, list_by_default
from habitus.engine.topics import MAX_RECORD_BYTES
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError, describe
from habitus.service import dead_letters, resending
from habitus.service.dead_letters import Filter
from habitus.service.importers.files import open_utf8
from habitus.service.session import Session

app = typer.Typer(name="dead-letters", help="List refused events, and send them again.")

Reason = Annotated[str | None, typer.Option(help="Only this reason, such as invalid_event.")]
Kind = Annotated[str | None, typer.Option("--type", help="Only events of this type.")]
Text = Annotated[str | None, typer.Option(help="Only if the detail holds this text.")]
Since = Annotated[str | None, typer.Option(help="Only since a time, or within 90m, 24h, 7d.")]


@app.command("list")
def list_letters(
    user: AnyUser = None,
    reason: Reason = None,
    kind: Kind = None,
    text: Text = None,
    since: Since = None,
    limit: Limit = 100,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the refused events, newest first."""
    wanted = _filter(user_id=user, reason=reason, event_type=kind, text=text, since=since)

    async def work(session: Session) -> list[Json]:
        found = await dead_letters.find(session, wanted, limit + 1)
        return await dead_letters.marked(session, found)

    found = connected(tenant, work)
    header = ("ID", "TIME", "USER", "TYPE", "APPLIED", "REASON", "DETAIL")
    _print(found[:limit], as_json, header, map(_row, found[:limit]))
    if len(found) > limit:
        say("There are more: raise --limit, or narrow the filters.")


list_by_default(app, list_letters)


@app.command("show")
def show_letter(
    letter_id: Annotated[str, typer.Argument(callback=checked_id, help="As listed.")],
    original: Annotated[
        bool, typer.Option("--original", help="Print only the event, byte for byte.")
    ] = False,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show one refused event in full."""
    letter = connected(tenant, lambda session: dead_letters.whole(session, letter_id))
    if original:
        sys.stdout.buffer.write(dead_letters.original_bytes(letter))
    elif as_json:
        print_json(letter)
    else:
        source = ", ".join(f"{name} {value}" for name, value in letter["source"].items())
        facts = (*_row(letter), letter["caused_by"] or "-", source)
        names = ("id", "time", "user", "type", "applied", "reason", "detail", "event", "source")
        show(f"{name:9}{fact}" for name, fact in zip(names, facts, strict=True))
        show(["", *letter["original"].splitlines()])
    if letter["truncated"]:
        say("This is only the event's start: the log no longer has the rest.")


@app.command()
def resend(
    letter_ids: Annotated[list[str] | None, typer.Argument(help="As listed.")] = None,
    every: Annotated[bool, typer.Option("--all", help="All that match the filters.")] = False,
    body: Annotated[
        str | None, typer.Option(metavar="FILE", help="A corrected event, for one letter.")
    ] = None,
    user: Annotated[str | None, typer.Option("--user", "-u", help="Only this user's.")] = None,
    reason: Reason = None,
    kind: Kind = None,
    text: Text = None,
    since: Since = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Send refused events again, oldest first. Exits 1 unless all of them are now applied."""
    wanted = _filter(user_id=user, reason=reason, event_type=kind, text=text, since=since)
    if every == bool(letter_ids):
        raise HabitusError("give either the ids of dead letters, or --all")
    if not every and wanted != Filter():
        raise HabitusError("filters go with --all")
    if body is not None and len(letter_ids or ()) != 1:
        raise HabitusError("--body corrects one dead letter: give its id alone")
    corrected = None if body is None else _read(body)

    async def work(session: Session) -> list[resending.Resent]:
        if letter_ids:
            letters = await dead_letters.with_ids(session, letter_ids)
        else:
            letters = await dead_letters.find(session, wanted, sys.maxsize)
        return await resending.resend(session, letters, corrected)

    results = connected(tenant, work)
    rows = ((result.letter_id, result.outcome, result.detail) for result in results)
    shown = [result.model_dump(exclude_unset=True) for result in results]
    _print(shown, as_json, ("ID", "OUTCOME", "DETAIL"), rows)
    counts = Counter(result.outcome for result in results)
    if len(results) > 1:
        say(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    raise typer.Exit(bool(set(counts) - {"applied", "repeat"}))


@app.command()
def parked(
    limit: Limit = 100, as_json: JsonOption = False, tenant: TenantOption = "default"
) -> None:
    """List the outputs that were too large for Kafka, and so were never published."""
    found = connected(tenant, lambda session: dead_letters.parked_outputs(session, limit))
    fields = ("id", "parked_at", "topic", "type", "user_id", "caused_by", "bytes", "error")
    rows = ([output[field] or "-" for field in fields] for output in found)
    _print(
        found, as_json, ("ID", "PARKED", "TOPIC", "TYPE", "USER", "EVENT", "BYTES", "ERROR"), rows
    )


def _filter(**fields: str | None) -> Filter:
    try:
        return Filter.model_validate(fields)
    except ValidationError as error:
        raise HabitusError(describe(error)) from None


def _read(path: str) -> bytes:
    with open_utf8(path) as stream:
        return stream.read(MAX_RECORD_BYTES)


def _row(letter: Json) -> tuple[str, ...]:
    return (
        letter["id"],
        letter["time"][:19],
        letter.get("user_id") or "-",
        letter["event_type"] or "-",
        "yes" if letter["applied"] else "no",
        letter["reason"],
        letter["detail"],
    )


def _print(found: list[Json], as_json: bool, header: tuple[str, ...], rows: Any) -> None:
    if as_json:
        print_json(found)
    elif found:
        show(table(header, rows))
    else:
        say("None.")
