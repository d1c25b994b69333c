"""One attempt at a flow run, whose outcome must show a halt that its code has not seen."""

import logging
import sys
from collections.abc import Sequence
from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import Abort, CancelledRun
from prefect.futures import resolve_futures_to_states
from prefect.results import get_result_store
from prefect.states import Cancelled, Completed

from habitus.client.errors import Halted, Rejected, SkipRemaining, Stopped, is_only, leaves
from habitus.client.prefect.functions import call_as_prefect_would, is_wrapper_of
from habitus.client.prefect.hooks import Ending, guard_flow
from habitus.client.prefect.lineage import Lineage
from habitus.client.prefect.notes import REJECTED, SKIP, STOP, Notes, halts_in, is_noted
from habitus.client.prefect.states import NOT_READY, errors_in
from habitus.client.runs import Status
from habitus.client.serialization import Function
from habitus.client.sync_async import Pace

log = logging.getLogger("habitus.client")


async def run_flow(function: Function, ending: Ending, pace: Pace, args: Any, kwargs: Any) -> Any:
    lineage = Lineage()
    if not (lineage.flows and is_wrapper_of(lineage.flows[0].flow.fn, function)):
        try:  # it was called through `.fn`
            return await pace.call(function, *args, **kwargs)
        except SkipRemaining:
            return None
    (flow, run, _), notes, handled = lineage.flows[0], Notes(lineage), sys.exception()
    guard_flow(flow, ending)
    try:
        await notes.check(pace)
        result = await call_as_prefect_would(pace, function, args, kwargs)
        result = resolve_futures_to_states(result)  # as Prefect is about to
    except Abort:  # no hook follows
        ending(flow, run, Cancelled())
        raise
    except Exception as error:
        halt = await _halt_after(leaves(error), handled, notes, run, pace)
        if isinstance(halt, SkipRemaining) and _come_of(leaves(error), SkipRemaining):
            return None
        if isinstance(halt, Stopped) and isinstance(error, (*NOT_READY, SkipRemaining)):
            raise halt from error
        raise
    errors = errors_in(result)
    halt = await _halt_after(errors, handled, notes, run, pace)
    if isinstance(halt, Stopped):
        raise halt
    if halt is not None and errors and _come_of(errors, SkipRemaining):
        return _completed(result)
    if any(isinstance(error, CancelledRun) for error in errors):  # nor does any follow this
        ending(flow, run, Cancelled())
    return result


def status_of(state: State[Any], run: FlowRun | None = None) -> Status:
    """Being told to stop is no failure of the rules that acted on the way."""
    if run is not None and is_noted(run, STOP):
        return "CANCELLED"
    if state.is_completed():
        return "COMPLETED"
    if not (state.is_failed() or state.is_crashed()):
        return "CANCELLED"
    errors = errors_in(state)
    was_held = run is not None and (is_noted(run, REJECTED) or is_noted(run, SKIP))
    was_held |= any(is_only(error, Halted) for error in errors)
    return "CANCELLED" if was_held and _come_of(errors, Halted) else "FAILED"


async def _halt_after(
    errors: Sequence[BaseException],
    handled: BaseException | None,
    notes: Notes,
    run: FlowRun,
    pace: Pace,
) -> Halted | None:
    """Notes the halts in them, and sees to it that a halted flow is not started again."""
    was_rejected = False
    for error in errors:
        halts = halts_in(error, handled)
        notes.put_halts(error, halts)
        was_rejected |= any(isinstance(halt, Rejected) for halt in halts)
    await notes.refresh(pace)
    was_rejected |= bool(errors) and is_noted(run, REJECTED) and _come_of(errors, Rejected)
    halt = notes.halt()
    if halt is None and any(isinstance(error, SkipRemaining) for error in errors):
        halt = SkipRemaining()  # in a hook that cleans up
    if was_rejected or isinstance(halt, Stopped):
        await pace.call(_cancel_retries, run)
    return halt


def _come_of(errors: Sequence[BaseException], halt: type[Halted]) -> bool:
    return all(isinstance(error, NOT_READY) or is_only(error, halt) for error in errors)


def _cancel_retries(run: FlowRun) -> None:
    """The server decides on a flow's retries, and takes no condition."""
    if run.run_count > (run.empirical_policy.retries or 0):
        return
    try:
        with get_client(sync_client=True) as client:
            policy = run.empirical_policy.model_copy(update={"retries": 0})
            client.update_flow_run(run.id, empirical_policy=policy)
    except Exception as error:
        log.warning("Prefect may start the halted flow run %s again: %r", run.name, error)


def _completed(result: Any) -> Any:
    """The states of the tasks that ran stay as they are, and so do their results."""
    return None if isinstance(result, State) else _without_failures(result)


def _without_failures(result: Any) -> Any:
    if not isinstance(result, State):
        members = map(_without_failures, result)
        return getattr(result, "_make", type(result))(members)  # a named tuple has `_make`
    if result.is_completed():
        return result
    nothing = get_result_store().create_result_record(None)
    return Completed(name="Skipped", data=nothing, state_details=result.state_details)
