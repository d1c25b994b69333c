"""What Prefect makes of a function that returns a state, or a collection of states."""

from typing import Any

from prefect.client.schemas.objects import State
from prefect.exceptions import (
    CancelledRun,
    CrashedRun,
    FailedRun,
    PausedRun,
    UnfinishedRun,
    UpstreamTaskError,
)
from prefect.results import ResultRecord  # type: ignore[attr-defined]
from prefect.states import _get_states_to_aggregate

# What a flow gets for a task that never started, because one before it did not complete.
NOT_READY = (UnfinishedRun, UpstreamTaskError)


def states_in(result: object) -> list[State[Any]]:
    """Those that decide the run's own state. Which they are depends on a setting of Prefect's."""
    return _get_states_to_aggregate(result) or []


def data_of(state: State[Any]) -> Any:
    return state.data.result if isinstance(state.data, ResultRecord) else state.data


def errors_in(result: object) -> list[Exception]:
    """An exception for each state that is not complete: its own, or one that stands for it."""
    return [error for state in states_in(result) for error in _errors_of(state)]


def _errors_of(state: State[Any]) -> list[Exception]:
    data, message = data_of(state), state.message or f"The state is {state.name}."
    if state.is_completed():
        return []
    if state.is_cancelled() or state.is_cancelling():
        return [CancelledRun(message)]
    if state.is_paused():
        return [PausedRun(message)]
    if not state.is_final():
        return [UnfinishedRun(message)]
    if isinstance(data, Exception):
        return [data]
    if inner := errors_in(data):
        return inner
    error = (CrashedRun if state.is_crashed() else FailedRun)(state.message or _text(data, message))
    vars(error)["state_name"] = state.name
    return [error]


def name_behind(error: BaseException) -> str | None:
    """That of the failed state which the exception stands for."""
    name: str | None = vars(error).get("state_name")
    return name if isinstance(error, FailedRun | CrashedRun) else None


def _text(data: object, otherwise: str) -> str:
    return data if isinstance(data, str) else otherwise
