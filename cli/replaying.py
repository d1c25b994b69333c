"""The modes of `habitus replay`, and what each prints."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

import orjson

from habitus.cli.connection import connected, full_stack
from habitus.cli.maintenance import counted, print_reasons, progress, stack_backup
from habitus.cli.printing import print_json, say
from habitus.drivers.embedded.replay import FileReplays
from habitus.drivers.replay import copies
from habitus.drivers.replay.context import ReplayContext, Report, open_context
from habitus.drivers.replay.history import Inexact
from habitus.drivers.replay.starting import Start
from habitus.drivers.replay.switching import Switched, switch
from habitus.drivers.replay.verifying import Difference, Verdict, verify
from habitus.schemas.access import local_principal
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings, load_settings
from habitus.service.access.audit import Entry, audited
from habitus.service.session import Session
from habitus.storage.postgres.connection import pinned

T = TypeVar("T")


class StackReplays:
    """It has the methods of `FileReplays`."""

    def __init__(self, settings: Settings, report: Report) -> None:
        self._settings, self._report = settings, report

    def verify(self, snapshot: Path | None, found: Callable[[Difference], None]) -> Verdict:
        backup = stack_backup(snapshot) if snapshot else None
        return self._run(lambda _, context: verify(context, backup, found))

    def build(
        self, name: str, snapshot: Path | None, since: int | None, allow_gaps: bool
    ) -> tuple[copies.Copy, int]:
        start = Start(stack_backup(snapshot) if snapshot else None, since, allow_gaps)

        async def work(_: Session, context: ReplayContext) -> tuple[copies.Copy, int]:
            await context.database.exclude_other_maintenance()
            return await copies.build_copy(context, name, start)

        return self._run(work)

    def switch(self, name: str, allow_gaps: bool) -> Switched:
        async def work(session: Session, context: ReplayContext) -> Switched:
            await context.database.exclude_other_maintenance()
            copy = await copies.find_copy(context.database, name)
            async with audit(session, "replay-switched", name):
                rule_cache = full_stack(session).rule_cache
                return await switch(context, rule_cache, copy, allow_gaps=allow_gaps)

        return self._run(work)

    def drop(self, name: str) -> None:
        async def work(session: Session) -> None:
            async with pinned(self._settings.address("postgres_url")) as database:
                await database.exclude_other_maintenance()
                copy = await copies.find_copy(database, name)
                async with audit(session, "replay-dropped", name):
                    await copies.drop_copy(database, copy)

        connected("default", work, self._settings)

    def list_copies(self) -> list[copies.Copy]:
        async def work(_: Session) -> list[copies.Copy]:
            async with pinned(self._settings.address("postgres_url")) as database:
                return await copies.list_copies(database)

        return connected("default", work, self._settings)

    def schema_of(self, copy: copies.Copy) -> str | None:
        return copy.schema

    def _run(self, work: Callable[[Session, ReplayContext], Awaitable[T]]) -> T:
        async def run(session: Session) -> T:
            store = full_stack(session).store
            async with open_context(self._settings, store, self._report) as context:
                return await work(session, context)

        return connected("default", run, self._settings)


@contextmanager
def _replays() -> Iterator[StackReplays | FileReplays]:
    settings = load_settings()
    with progress() as report:
        yield (StackReplays if settings.database is None else FileReplays)(settings, report)


def check(snapshot: Path | None, as_json: bool) -> int:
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
        with _replays() as replays:
            verdict = replays.verify(snapshot, found)
    except Inexact as error:
        if as_json:
            print_json({"checked": False, "exact": False, "reasons": [str(error)]})
        raise HabitusError(
            f"nothing was verified: {error}; start from a backup taken since, with --snapshot FILE"
        ) from None
    if as_json:
        summary = {"checked": True, "exact": not verdict.reasons, "reasons": verdict.reasons}
        counts = {"records": verdict.records, "rows": verdict.rows}
        counts["fingerprints"] = verdict.fingerprints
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


def build(
    name: str, snapshot: Path | None, since: int | None, accept_loss: bool, as_json: bool
) -> None:
    try:
        with _replays() as replays:
            copy, records = replays.build(name, snapshot, since, accept_loss)
    except Inexact as error:
        raise HabitusError(
            f"an exact copy cannot be built: {error}; start from a backup taken since, with "
            "--snapshot FILE, or leave that out with --accept-loss"
        ) from None
    schema = replays.schema_of(copy)
    if as_json:
        print_json(_shown(copy, schema) | {"records": records})
        return
    where = f", in the schema {schema}" if schema else ""
    print(f"Built {name} from {counted(records, 'record')}{where}.")
    print_reasons("It is not exact:", copy.gaps)
    print_reasons("It may differ from the live state:", copy.caveats)


def switch_to(name: str, accept_loss: bool, as_json: bool) -> None:
    try:
        with _replays() as replays:
            done = replays.switch(name, accept_loss)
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


def drop(name: str, as_json: bool) -> None:
    with _replays() as replays:
        replays.drop(name)
    if as_json:
        print_json({"dropped": name})
    else:
        print(f"Dropped {name}.")


def show_copies(as_json: bool) -> None:
    with _replays() as replays:
        found = replays.list_copies()
    if as_json:
        print_json([_shown(copy, replays.schema_of(copy)) for copy in found])
        return
    width = max((len(copy.name) for copy in found), default=0)
    for copy in found:
        standing = "unfinished" if not copy.ready else "not exact" if copy.gaps else "ready"
        print(f"{copy.name:{width}}  {standing:10}  {copy.made_at}  from {copy.source}")
    if not found:
        print("No copies.")


def audit(session: Session, action: str, target: str) -> AbstractAsyncContextManager[object]:
    return audited(session.backend.store.database, local_principal(), [Entry("", action, target)])


def _shown(copy: copies.Copy, schema: str | None) -> dict[str, object]:
    return copy._asdict() | {"schema": schema, "exact": not (copy.gaps or copy.caveats)}


def _line(difference: Difference) -> str:
    place = " ".join(
        f"{name}={orjson.dumps(value).decode()}"
        for name in ("tenant", "owner", "group", "key")
        if (value := getattr(difference, name))
    )
    fields = f": {', '.join(difference.fields)}" if difference.fields else ""
    return f"{difference.fault:8}{difference.kind} {place}{fields}"
