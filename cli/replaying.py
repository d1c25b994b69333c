"""The modes of `habitus replay`, and what each prints."""

from contextlib import AbstractAsyncContextManager

import orjson

from habitus.cli.connection import full_stack
from habitus.cli.maintenance import counted, print_reasons, progress
from habitus.cli.printing import print_json, say
from habitus.drivers.replay import copies
from habitus.drivers.replay.context import open_context
from habitus.drivers.replay.history import Inexact
from habitus.drivers.replay.starting import Start
from habitus.drivers.replay.switching import Switched, switch
from habitus.drivers.replay.verifying import Difference, verify
from habitus.schemas.access import local_principal
from habitus.schemas.errors import HabitusError
from habitus.service.access.audit import Entry, audited
from habitus.service.session import Session
from habitus.storage.postgres.backup.file import Backup
from habitus.storage.postgres.connection import pinned


async def check(session: Session, snapshot: Backup | None, as_json: bool) -> int:
    """Differences are printed as they are found, since there may be as many as there are rows."""
    lead = '{"differences": ['

    def found(difference: Difference) -> None:
        nonlocal lead
        if as_json:
            print(lead, "\n  ", orjson.dumps(difference._asdict()).decode(), sep="", end="")
            lead = ","
        else:
            print(_line(difference))

    try:
        with progress() as report:
            async with open_context(session.settings, full_stack(session).store, report) as context:
                verdict = await verify(context, snapshot, found)
    except Inexact as error:
        if as_json:
            print_json({"checked": False, "exact": False, "reasons": [str(error)]})
        raise HabitusError(
            f"nothing was verified: {error}; start from a backup taken since, with --snapshot FILE"
        ) from None
    if as_json:
        summary = {"checked": True, "exact": not verdict.reasons, "reasons": verdict.reasons}
        counts = {"records": verdict.records, "rows": verdict.rows}
        print(
            "\n" if lead == "," else lead,
            "], ",
            orjson.dumps(summary | counts).decode()[1:],
            sep="",
        )
    else:
        total = (
            counted(verdict.differences, "difference") if verdict.differences else "No difference"
        )
        rows, records = counted(verdict.rows, "row"), counted(verdict.records, "record")
        print(f"{total} in {rows}, after {records}.")
        print_reasons("The replay may not be exact:", verdict.reasons)
    return 1 if verdict.differences else 0


async def build(session: Session, name: str, start: Start, as_json: bool) -> None:
    try:
        with progress() as report:
            async with open_context(session.settings, full_stack(session).store, report) as context:
                await context.database.exclude_other_maintenance()
                copy, records = await copies.build_copy(context, name, start)
    except Inexact as error:
        raise HabitusError(
            f"an exact copy cannot be built: {error}; start from a backup taken since, with "
            "--snapshot FILE, or leave that out with --accept-loss"
        ) from None
    if as_json:
        print_json(_shown(copy) | {"records": records})
        return
    print(f"Built {name} from {counted(records, 'record')}, in the schema {copy.schema}.")
    print_reasons("It is not exact:", copy.gaps)
    print_reasons("It may differ from the live state:", copy.caveats)


async def switch_to(session: Session, name: str, accept_loss: bool, as_json: bool) -> None:
    try:
        with progress() as report:
            async with open_context(session.settings, full_stack(session).store, report) as context:
                await context.database.exclude_other_maintenance()
                copy = await copies.find_copy(context.database, name)
                async with audit(session, "replay-switched", name):
                    done = await switch(
                        context, full_stack(session).rule_cache, copy, allow_gaps=accept_loss
                    )
    except Inexact as error:
        raise HabitusError(f"{name} is not exact: {error}; --accept-loss switches anyway") from None
    if as_json:
        print_json(done._asdict())
    else:
        print_switched(done)


def print_switched(done: Switched) -> None:
    print(
        f"Switched, which changed {counted(done.changed_rows, 'row')}. "
        f"To go back: habitus replay --switch {done.former}"
    )
    print_reasons("The new state may not be exact:", done.reasons)
    if done.redis_fault:
        say(f"{done.redis_fault}. The workers will refresh Redis with their next batch.")


async def drop(session: Session, name: str, as_json: bool) -> None:
    async with pinned(session.settings.address("postgres_url")) as database:
        await database.exclude_other_maintenance()
        copy = await copies.find_copy(database, name)
        async with audit(session, "replay-dropped", name):
            await copies.drop_copy(database, copy)
    if as_json:
        print_json({"dropped": name})
    else:
        print(f"Dropped {name}.")


async def show_copies(session: Session, as_json: bool) -> None:
    async with pinned(session.settings.address("postgres_url")) as database:
        found = await copies.list_copies(database)
    if as_json:
        print_json([_shown(copy) for copy in found])
        return
    width = max((len(copy.name) for copy in found), default=0)
    for copy in found:
        standing = "unfinished" if not copy.ready else "not exact" if copy.gaps else "ready"
        print(f"{copy.name:{width}}  {standing:10}  {copy.made_at}  from {copy.source}")
    if not found:
        print("No copies.")


def audit(session: Session, action: str, target: str) -> AbstractAsyncContextManager[object]:
    return audited(session.backend.store.database, local_principal(), [Entry("", action, target)])


def _shown(copy: copies.Copy) -> dict[str, object]:
    return copy._asdict() | {"schema": copy.schema, "exact": not (copy.gaps or copy.caveats)}


def _line(difference: Difference) -> str:
    place = " ".join(
        f"{name}={orjson.dumps(value).decode()}"
        for name in ("tenant", "owner", "group", "key")
        if (value := getattr(difference, name))
    )
    fields = f": {', '.join(difference.fields)}" if difference.fields else ""
    return f"{difference.fault:8}{difference.kind} {place}{fields}"
