"""A unit of work: the steps called inside one `with` block, and how it ended."""

import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar, Token
from typing import Any, Literal, Self, TypedDict, Unpack

from habitus.client.connection import Connection
from habitus.client.errors import Halted, SkipRemaining, is_only, steers, suspends
from habitus.client.serialization import Snapshot
from habitus.client.sync_async import AWAITING
from habitus.schemas.envelope import Json, Label
from habitus.schemas.ids import derive

Status = Literal["COMPLETED", "FAILED", "CANCELLED"]
_open_runs: ContextVar[tuple["Run", ...]] = ContextVar("habitus_runs", default=())


class Report(TypedDict, total=False):
    """What a run's ending may say, beside its status."""

    remediation: bool
    used_memory: Sequence[str]
    attributes: Mapping[str, Label]
    insights: Sequence[Mapping[str, Any]]


class Run:
    """A context manager, sync or async."""

    def __init__(self, connection: Connection, envelope: Json) -> None:
        self.envelope = envelope
        self._connection = connection
        self._report: Json = {}
        self._pid = os.getpid()
        self._token: Token[tuple[Run, ...]]

    @property
    def id(self) -> str:
        return str(self.envelope["uow_id"])

    @property
    def is_open_here(self) -> bool:
        """A forked child inherits the run, but is not the one to leave it."""
        return self._pid == os.getpid()

    def report(self, **fields: Unpack[Report]) -> None:
        self._report |= Snapshot(dict(fields)).data

    def end(self, status: Status) -> None:
        """Only the first ending counts. Its id is the run's own, so a second is not even read."""
        event = {"id": derive("end", self.id), "type": "uow-completed", "status": status}
        self._connection.publish(self._connection.stamped(self.envelope | self._report | event))

    def __enter__(self) -> Self:
        self._token = _open_runs.set((*_open_runs.get(), self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._leave(error)
        self._connection.flush().result()  # a short-lived process may be frozen or killed next
        return is_only(error, SkipRemaining)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._leave(error)
        await AWAITING.result(self._connection.flush())
        return is_only(error, SkipRemaining)

    def _leave(self, error: BaseException | None) -> None:
        _open_runs.reset(self._token)
        if not suspends(error):  # else its engine is going to come back to it
            self.end(status_after(error))


def current_run(connection: Connection) -> Run | None:
    return next((run for run in reversed(_open_runs.get()) if run._connection is connection), None)


def status_after(error: BaseException | None) -> Status:
    """Being told to stop is no failure of the rules that acted on the way."""
    if error is None or is_only(error, SkipRemaining):
        return "COMPLETED"
    return "CANCELLED" if steers(error) or is_only(error, Halted) else "FAILED"
