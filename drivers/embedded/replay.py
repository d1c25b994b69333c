"""`habitus replay` on a file. The work is done on a scratch copy, so that others go on writing."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import msgspec

from habitus.drivers.embedded.rebuilding import SQL, Rebuilt, check_hash_key
from habitus.drivers.embedded.repeats import seen_differences
from habitus.drivers.replay.context import Report
from habitus.drivers.replay.copies import Copy, new_copy
from habitus.drivers.replay.history import Doubts
from habitus.drivers.replay.switching import Switched
from habitus.drivers.replay.verifying import Difference, Verdict, difference_of
from habitus.schemas.access import local_principal
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings
from habitus.service.access.audit import Entry
from habitus.storage.sqlite.backup import Scratch, taken_at, value
from habitus.storage.sqlite.file import SqliteFile
from habitus.storage.sqlite.log import SqliteLog
from habitus.storage.sqlite.queries import run_query
from habitus.storage.sqlite.state import SqliteStore

_FORMER = "the state before "
_NO_ROW = (None,) * 8


class FileReplays:
    def __init__(self, settings: Settings, progress: Report) -> None:
        assert settings.database is not None
        self._settings, self._path, self._progress = settings, settings.database, progress

    def verify(self, snapshot: Path | None, found: Callable[[Difference], None]) -> Verdict:
        """Raises `Inexact` if it cannot check."""
        with Scratch.of(self._path) as frozen, self._rebuilt(frozen, snapshot, Doubts()) as (it, _):
            differences = 0
            for address, live, rebuilt in it.differing_from(frozen):
                found(difference_of(address + (live or _NO_ROW)[5:] + (rebuilt or _NO_ROW)[5:]))
                differences += 1
            for difference in seen_differences(frozen):
                found(difference)
                differences += 1
            rows, seen = (value(frozen, f"SELECT count(*) FROM {t}") for t in ("state", "seen"))
            return Verdict(it.records, rows, differences, it.doubts.reasons, seen)

    def build(
        self, name: str, snapshot: Path | None, since: int | None, allow_gaps: bool
    ) -> tuple[Copy, int]:
        """Returns the count of records read too."""
        if since is not None:
            raise HabitusError(
                "--since: a file's replay starts from the state that it keeps for the purpose, "
                "which holds what earlier records taught"
            )
        copy, doubts = new_copy(1, name, ""), Doubts(allow_gaps)
        with Scratch.of(self._path) as frozen:
            check_hash_key(frozen, self._settings)
            with (
                self._rebuilt(frozen, snapshot, doubts) as (rebuilt, source),
                changing(self._settings, frozen) as live,
            ):
                if name in _copies(live):
                    raise HabitusError(
                        f"there is a copy named {name}: `habitus replay --drop {name}` drops it"
                    )
                rebuilt.catch_up(live, self._progress)  # someone may have been erased meanwhile
                copy = copy._replace(source=source, gaps=doubts.gaps, caveats=doubts.caveats)
                copy = _add(live, copy)
                live.connection.executemany(SQL["add_copied"], ((name, *r) for r in rebuilt.rows()))
                return copy, rebuilt.records

    def switch(self, name: str, allow_gaps: bool) -> Switched:
        with Scratch.of(self._path) as frozen:
            check_hash_key(frozen, self._settings)
            position, copy = _find(frozen, name)
            doubts = Doubts(allow_gaps, caveats=[*copy.caveats])
            for reason in copy.gaps:
                doubts.gap(reason)
            rows = frozen.connection.execute(SQL["copied_rows"], (name,))
            with Rebuilt.starting_from(rows, position, self._settings, doubts) as rebuilt:
                rebuilt.catch_up(frozen, self._progress)
                with changing(self._settings, frozen) as live:
                    done = make_live(rebuilt, live, name, self._progress)
                    live.connection.execute(SQL["drop_copy"], (name,))
                    # Going back must not make a state that was wrong pass for right.
                    if doubts.gaps or not copy.source.startswith(_FORMER):
                        live.take_snapshot()
                    audit(live, "replay-switched", name)
                    return done

    def drop(self, name: str) -> None:
        with closing(existing(self._settings)) as file, file.writing() as connection:
            _find(live := SqliteStore(file, connection), name)
            connection.execute(SQL["drop_copy"], (name,))
            audit(live, "replay-dropped", name)

    def list_copies(self) -> list[Copy]:
        with closing(existing(self._settings)) as file, file.reading() as connection:
            return [copy for _, copy in _copies(SqliteStore(file, connection)).values()]

    def schema_of(self, copy: Copy) -> str | None:
        return None

    @contextmanager
    def _rebuilt(
        self, frozen: SqliteStore, snapshot: Path | None, doubts: Doubts
    ) -> Iterator[tuple[Rebuilt, str]]:
        """With the words for what it was built from."""
        with Scratch.of(snapshot) as backup:
            if snapshot is None:
                rows = frozen.connection.execute("SELECT * FROM snapshot")
                position, source = frozen.installation().snapshot_position, "the log"
            elif reason := misfit(backup, frozen):
                raise HabitusError(f"{snapshot} {reason}")
            else:
                rows = backup.connection.execute(SQL["rows"])
                position, source = end_of(backup), f"the backup of {taken_at(backup)}"
            with Rebuilt.starting_from(rows, position, self._settings, doubts) as rebuilt:
                rebuilt.catch_up(frozen, self._progress)
                yield rebuilt, source


def existing(settings: Settings) -> SqliteFile:
    assert settings.database is not None
    return SqliteFile(settings.database, settings.wait_seconds, create=False)


@contextmanager
def changing(settings: Settings, frozen: SqliteStore) -> Iterator[SqliteStore]:
    """One transaction of the file, of which `frozen` is an earlier copy."""
    with closing(existing(settings)) as file, file.writing() as connection:
        live = SqliteStore(file, connection)
        check_not_moved(live)
        if live.progress().epoch != frozen.progress().epoch:
            raise HabitusError(f"{file.path} was switched or restored meanwhile: run this again")
        yield live


def check_not_moved(store: SqliteStore) -> None:
    if store.installation().moved_at is not None:
        raise HabitusError("--database: this file was moved to the full stack, and stays as it is")


def make_live(rebuilt: Rebuilt, live: SqliteStore, name: str, progress: Report) -> Switched:
    """Within a transaction. What was live becomes a copy."""
    rebuilt.catch_up(live, progress)
    taken, run = _copies(live), live.connection.execute
    free = next(one for number in count(1) if (one := f"former-{number}") not in taken)
    former = _add(live, new_copy(1, free, _FORMER + name))
    run("INSERT INTO copied_state SELECT ?, * FROM state", (former.name,))
    changes = [(address, row) for address, _, row in rebuilt.differing_from(live)]
    live.connection.executemany(SQL["delete_row"], (address for address, _ in changes))
    live.connection.executemany(SQL["add_row"], (row for _, row in changes if row))
    run(SQL["fence"])
    return Switched(former.name, len(changes), rebuilt.doubts.reasons, None)


def misfit(backup: SqliteStore, live: SqliteStore) -> str | None:
    """Why the live log does not go on from this backup, if it does not."""
    if backup.installation().hash_key != live.installation().hash_key:
        return "is a backup of another database"
    last = live.connection.execute(SQL["last_record_through"], (end_of(backup),)).fetchone()
    if end_of(backup) > end_of(live) or (last and not value(backup, SQL["has_record"], *last)):
        return "holds records that this database lacks, having been restored from an older one"
    return None


def end_of(store: SqliteStore) -> int:
    return SqliteLog(store.connection).last_position()


def audit(store: SqliteStore, action: str, target: str) -> None:
    """In the transaction of the change itself."""
    who, entry = local_principal(), ([value] for value in Entry("", action, target))
    run_query(store.connection, "record", who.name, who.scope, who.via, "applied", *entry)


def _copies(store: SqliteStore) -> dict[str, tuple[int, Copy]]:
    rows = store.connection.execute("SELECT name, position, about FROM copies ORDER BY rowid")
    return {name: (at, msgspec.json.decode(about, type=Copy)) for name, at, about in rows}


def _find(store: SqliteStore, name: str) -> tuple[int, Copy]:
    if (found := _copies(store).get(name)) is None:
        raise HabitusError(f"there is no copy named {name}: see `habitus replay --list`")
    return found


def _add(store: SqliteStore, copy: Copy) -> Copy:
    """As of the log's end. Its rows follow in the same transaction."""
    copy = copy._replace(ready=True)
    values = copy.name, end_of(store), msgspec.json.encode(copy).decode()
    store.connection.execute("INSERT INTO copies VALUES (?, ?, ?)", values)
    return copy
