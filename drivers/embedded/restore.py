"""`habitus restore` on a file, in one transaction.

If the file's log goes on from the backup, the state is built again from the two. If not, the backup
takes the place of all that the file holds.
"""

from contextlib import ExitStack, closing
from pathlib import Path

from habitus.drivers.embedded import replay, retention
from habitus.drivers.embedded.rebuilding import (
    ERASED,
    SQL,
    Rebuilt,
    check_hash_key,
    redo_erasures,
)
from habitus.drivers.embedded.writer import SCRUB_SECONDS
from habitus.drivers.replay.context import Report
from habitus.drivers.replay.history import Doubts, Inexact
from habitus.drivers.replay.restoring import Restored
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings
from habitus.storage.sqlite.backup import Damaged, Scratch, replace_tables, taken_at, value
from habitus.storage.sqlite.file import SqliteFile, statements
from habitus.storage.sqlite.state import SqliteStore

_APART = "erasures since the backup were carried out apart from their records"


def restore(
    settings: Settings,
    path: Path,
    progress: Report,
    *,
    replace: bool,
    accept_loss: bool,
    erasures_from: Path | None,
) -> tuple[Restored, str]:
    """With the backup's time. Raises `Inexact` for a loss that was not accepted."""
    assert settings.database is not None
    with ExitStack() as stack:
        backup, later = stack.enter_context(Scratch.of(path)), None
        check_hash_key(backup, settings)
        if erasures_from is not None:
            later = stack.enter_context(Scratch.of(erasures_from))
            if later.installation().hash_key != backup.installation().hash_key:
                raise HabitusError(f"--erasures-from: {erasures_from} is of another database")
        file = stack.enter_context(closing(SqliteFile(settings.database, settings.wait_seconds)))
        restorer = _Restorer(settings, backup, later, progress)
        frozen = _present(file.path, stack)
        if frozen is not None:
            _check_free(frozen, replace)
        if frozen is not None and replay.misfit(backup, frozen) is None:
            done = restorer.in_recorded_order(frozen, accept_loss)
        else:
            with file.writing() as connection:
                _check_free(live := SqliteStore(file, connection), replace)
                done = restorer.whole(live)
        retention.wipe(file, SCRUB_SECONDS)
        return done, restorer.taken_at


def _present(path: Path, stack: ExitStack) -> SqliteStore | None:
    if not (path.exists() and path.stat().st_size):
        return None
    try:
        return stack.enter_context(Scratch.of(path))
    except Damaged:
        raise HabitusError(
            f"{path} is damaged: stop all that use it, move it away together with its -wal and "
            "-shm files, and restore again"
        ) from None


def _check_free(store: SqliteStore, replace: bool) -> None:
    replay.check_not_moved(store)
    if value(store, SQL["is_in_use"]) and not replace:
        raise HabitusError("the database is in use: add --replace")


class _Restorer:
    def __init__(
        self, settings: Settings, backup: SqliteStore, later: SqliteStore | None, progress: Report
    ) -> None:
        self._settings, self._backup, self._later = settings, backup, later
        self._progress, self.taken_at = progress, taken_at(backup)

    def in_recorded_order(self, frozen: SqliteStore, accept_loss: bool) -> Restored:
        """What an erasure has taken out of the log is no loss that must be accepted."""
        check_hash_key(frozen, self._settings)
        position, doubts = replay.end_of(self._backup), Doubts(allow_gaps=True)
        rows = self._backup.connection.execute(SQL["rows"])
        with Rebuilt.starting_from(rows, position, self._settings, doubts) as rebuilt:
            rebuilt.catch_up(frozen, self._progress)
            with replay.changing(self._settings, frozen) as live:
                former = replay.make_live(rebuilt, live, "a restore", self._progress).former
                if not accept_loss and (lost := [gap for gap in doubts.gaps if gap != ERASED]):
                    raise Inexact(lost[0])
                live.take_snapshot()
                reasons = doubts.reasons + self._finish(live, self._later)
                is_kept = value(live, "SELECT 1 FROM copies WHERE name = ?", former)
        return Restored(
            order="recorded",
            records=rebuilt.records,
            reasons=reasons,
            former=former if is_kept else None,
        )

    def whole(self, live: SqliteStore) -> Restored:
        """The backup is made ready first, so that nothing erased is ever written to the file."""
        backup, run = self._backup, self._backup.connection.execute
        for statement in statements(SQL["start_afresh"]):
            run(statement)
        reasons = self._finish(backup, live, self._later)
        # Other processes may be following the log, and would pass over a position used twice.
        if (end := replay.end_of(live)) > replay.end_of(backup):
            for statement in statements(SQL["skip_to"]):
                run(statement, {"end": end})
            backup.take_snapshot()
        replace_tables(live.connection, backup.connection)
        return Restored(order="none", records=0, reasons=reasons)

    def _finish(self, store: SqliteStore, *others: SqliteStore | None) -> list[str]:
        erased = sum(redo_erasures(store, other, self._settings) for other in others if other)
        replay.audit(store, "restored", f"the backup of {self.taken_at}")
        return [_APART] if erased else []
