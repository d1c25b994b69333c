"""What the tasks of a flow run must know of each other, such as that one of them was stopped.

A task's exception goes no further than its future, so it is noted here. Where a run spans
processes, its notes are also kept by Prefect's server, as inputs of the flow run.
"""

import json
import logging
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from functools import lru_cache
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import PrefectHTTPStatusError

from habitus.client.errors import Halted, Rejected, SkipRemaining, Stopped, behind, is_only, leaves
from habitus.client.nesting import Duplicate
from habitus.client.prefect.lineage import Lineage, uow_id_of
from habitus.client.sync_async import Pace
from habitus.schemas.ids import derive

log = logging.getLogger("habitus.client")
STOP, SKIP, REJECTED = "stop", "skip-remaining", "rejected"
_HALTS = {STOP: Stopped, SKIP: SkipRemaining}
_NOTED = "habitus_noted"
_MOST_RUNS, _PAGE = 10_000, 200
_by_uow: dict[str, dict[str, str]] = {}  # oldest first
_lock = threading.Lock()
# A hook that undoes a halted run's work, or tells somebody of it, may still call tasks.
cleaning_up: ContextVar[bool] = ContextVar("habitus_cleaning_up", default=False)


class Notes:
    """Those of the present flow run, and of the flow runs around it."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self._runs = lineage, [flow.run for flow in lineage.flows]
        self._uows = [*map(uow_id_of, self._runs)] or [str(lineage.tasks[-1].task_run.id)]

    def get(self, key: str) -> str | None:
        found = (_by_uow.get(uow, {}).get(key) for uow in self._uows)
        return next((text for text in found if text is not None), None)

    def put(self, key: str, text: str = "") -> None:
        """On the outermost run, whose retries make new runs of its subflows."""
        if _keep(self._uows[-1], key, text) and self._lineage.spans_processes:
            _send(self._runs[-1], key, text)

    def put_rejection(self, key: str, rejection: BaseException) -> None:
        self.put(key, str(rejection))
        vars(rejection)[_NOTED] = True

    def put_halts(self, error: BaseException, halts: Iterable[Halted]) -> None:
        """On this run alone. Its caller is halted only if it lets the exception through."""
        for halt in halts if self._runs else ():
            if isinstance(halt, Stopped) and not isinstance(halt, Duplicate):
                key = STOP
            elif isinstance(halt, SkipRemaining) and is_only(error, SkipRemaining):
                key = SKIP
            elif isinstance(halt, Rejected):
                key = REJECTED
            else:
                continue
            if _keep(self._uows[0], key, str(halt)):
                _send(self._runs[0], key, str(halt))  # a subflow may be using other processes

    def halt(self) -> Halted | None:
        """The one that lets no further task run."""
        for key, kind in () if cleaning_up.get() else _HALTS.items():
            if (reason := self.get(key)) is not None:
                return kind(reason)
        return None

    async def check(self, pace: Pace) -> None:
        await self.refresh(pace)
        if (halt := self.halt()) is not None:
            raise halt

    async def refresh(self, pace: Pace) -> None:
        if self._lineage.spans_processes:
            await pace.call(self.fetch)

    def fetch(self) -> None:
        if not self._lineage.spans_processes:
            return
        try:
            runs = list(self._runs)
            while self._lineage.is_detached and (parent := _parent_of(runs[-1])) is not None:
                runs.append(parent)
            self._uows = [*map(uow_id_of, runs)]
            self._runs = runs
            for run in runs:
                _fetch(run)
        except Exception as error:
            log.warning("Prefect's server did not say whether the run is halted: %r", error)


def is_noted(run: FlowRun, key: str) -> bool:
    return key in _by_uow.get(uow_id_of(run), {})


def halts_in(error: BaseException, handled: BaseException | None) -> list[Halted]:
    """Those that it is, or that may have led to it.

    Python chains an exception to whichever was being handled. That says nothing if the caller was
    handling it already (`handled`), and matters little for a rejection that has been noted.
    """
    unrelated = {id(one) for one in behind(handled)} if handled is not None else set()
    unrelated |= {id(one) for one in behind(error) if _NOTED in vars(one)}
    unrelated -= {id(one) for leaf in leaves(error) for one in (leaf, leaf.__cause__)}
    return [one for one in behind(error) if isinstance(one, Halted) and id(one) not in unrelated]


def _keep(uow: str, key: str, text: str) -> bool:
    """True if it is new."""
    with _lock:
        notes = _by_uow.setdefault(uow, {})
        if key in notes:
            return False
        notes[key] = text
        if len(_by_uow) > _MOST_RUNS:
            del _by_uow[next(iter(_by_uow))]
        return True


def _prefix(run: FlowRun) -> str:
    return f"habitus-{derive(uow_id_of(run))[:8]}-"


def _send(run: FlowRun, key: str, text: str) -> None:
    try:
        with get_client(sync_client=True) as client:
            client.create_flow_run_input(run.id, _prefix(run) + key, json.dumps(text))
    except Exception as error:
        if not (isinstance(error, PrefectHTTPStatusError) and error.response.status_code == 409):
            log.warning("tasks in other processes were not told of %s: %r", key, error)


def _fetch(run: FlowRun) -> None:
    uow, prefix = uow_id_of(run), _prefix(run)
    with get_client(sync_client=True) as client:
        while True:
            known = {prefix + key for key in list(_by_uow.get(uow, ()))}
            page = client.filter_flow_run_input(run.id, prefix, _PAGE, known)
            for note in page:
                _keep(uow, note.key.removeprefix(prefix), json.loads(note.value))
            if len(page) < _PAGE:
                return


def _parent_of(run: FlowRun) -> FlowRun | None:
    """A task that is sent to another process is told only of its own flow run."""
    return _flow_run_of(run.parent_task_run_id, run.run_count) if run.parent_task_run_id else None


@lru_cache(maxsize=256)
def _flow_run_of(task_run_id: UUID, run_count: int) -> FlowRun | None:
    with get_client(sync_client=True) as client:
        flow_run_id = client.read_task_run(task_run_id).flow_run_id
        return client.read_flow_run(flow_run_id) if flow_run_id else None
