"""A unit of work: the steps called inside one `with` block, and how it ended."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from habitus.client.attributes import Attributes, as_labels
from habitus.client.errors import Halted, SkipRemaining, is_only, steers, suspends
from habitus.client.serialization import Snapshot
from habitus.client.sync_async import AWAITING
from habitus.schemas.ids import derive
from habitus.schemas.plain import Json, Label

if TYPE_CHECKING:
    from habitus.client.connection import Connection
    from habitus.client.guidance import Guidance

Status = Literal["COMPLETED", "FAILED", "CANCELLED"]
_OF_A_CHECKOUT = ("user_id", "uow_id", "agent_id", "actor_id")
_open_runs: ContextVar[tuple["Run", ...]] = ContextVar("habitus_runs", default=())
_watcher: ContextVar[tuple["Run", Callable[[Halted], None]] | None] = ContextVar(
    "habitus_halt_watcher", default=None
)


class Report(TypedDict, total=False):
    """What a run's ending may say, beside its status."""

    remediation: bool
    used_memory: Sequence[str]
    attributes: Mapping[str, Label]
    insights: Sequence[Mapping[str, Any]]


class Run:
    """A context manager, sync or async."""

    def __init__(
        self, connection: "Connection", envelope: Json, attributes: Attributes | None = None
    ) -> None:
        self.envelope = envelope
        self._attributes = as_labels(attributes)
        self._sent: Json = {}  # the attributes, as habitus last got them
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

    def describe(self, attributes: Attributes) -> None:
        """Say more of the case, for guidance to go by and to learn from. It never waits."""
        self._attributes |= as_labels(attributes)
        if self._attributes != self._sent:
            self._connection.publish(self._checkout())

    def guidance(self, attributes: Attributes | None = None) -> "Guidance":
        """What came next in runs like this one, and what tends to happen in such a case.

        `attributes` are added to the run's. If habitus gives no answer, the result is empty.
        """
        return self._ask(attributes).result()

    async def aguidance(self, attributes: Attributes | None = None) -> "Guidance":
        return await AWAITING.result(self._ask(attributes))

    def end(self, status: Status) -> None:
        """Only the first ending counts. Its id is the run's own, so a second is not even read."""
        self.describe({})
        event = {"id": derive("end", self.id), "type": "uow-completed", "status": status}
        self._connection.publish(self._connection.stamped(self.envelope | self._report | event))

    @contextmanager
    def as_current(self, on_halt: Callable[[Halted], None] | None = None) -> Iterator[None]:
        """For adapters: the steps inside are this run's, and leaving does not end it.

        `on_halt` hears what its decorated functions raise, which the engine may swallow.
        """
        token = _open_runs.set((*_open_runs.get(), self))
        watching = None if on_halt is None else _watcher.set((self, on_halt))
        try:
            yield
        finally:
            _open_runs.reset(token)
            if watching is not None:
                _watcher.reset(watching)

    def note_halt(self, halt: Halted) -> None:
        if (watcher := _watcher.get()) is not None and watcher[0] is self:
            watcher[1](halt)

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

    def _ask(self, attributes: Attributes | None) -> Future["Guidance"]:
        self._attributes |= as_labels(attributes)
        return self._connection.guidance(self._checkout())

    def _checkout(self) -> Json:
        """It names no role, so that an older server refuses it and hands nobody's notes over."""
        self._sent = dict(self._attributes)
        attributes = self._sent | as_labels(self._report.get("attributes"))
        event = {name: self.envelope.get(name) or None for name in _OF_A_CHECKOUT}
        event |= {"type": "uow-checked-out", "guidance_only": True, "attributes": attributes}
        return self._connection.stamped(event)

    def _leave(self, error: BaseException | None) -> None:
        _open_runs.reset(self._token)
        if not suspends(error):  # else its engine is going to come back to it
            self.end(status_after(error))


def current_run(connection: "Connection") -> Run | None:
    return next((run for run in reversed(_open_runs.get()) if run._connection is connection), None)


def status_after(error: BaseException | None) -> Status:
    """Being told to stop is no failure of the rules that acted on the way."""
    if error is None or is_only(error, SkipRemaining):
        return "COMPLETED"
    return "CANCELLED" if steers(error) or is_only(error, Halted) else "FAILED"
