"""Which of the ways in which an operator's `execute` ends are failures, and of what."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    DagRunTriggerException,
    DownstreamTasksSkipped,
    TaskAwaitingInput,
    TaskDeferred,
)

# The operator has done its part, and leaves the rest to the task runner.
SUCCESSES = (DownstreamTasksSkipped, DagRunTriggerException)
DEFERRALS = (TaskDeferred, TaskAwaitingInput)
SUSPENSIONS = (*DEFERRALS, AirflowRescheduleException)
FINAL = (AirflowFailException, AirflowSensorTimeout)  # Airflow never retries these
_OF_THE_HTTP_HOOK = re.compile(r"([45]\d\d):")


class TimedOut(Exception):
    """Stands for `AirflowTaskTimeout`, which is no `Exception`."""


class Interrupted(Exception):
    """Stands for what a task raises because Airflow has told it to stop."""


def code_of(error: Exception) -> str | None:
    if isinstance(error, TimedOut):
        return "TIMEOUT"
    if isinstance(error, AirflowSensorTimeout):  # all its pokes were answered
        return "SENSOR_GAVE_UP"
    status = _OF_THE_HTTP_HOOK.match(str(error)) if type(error) is AirflowException else None
    return status[1] if status else None


@contextmanager
def noting_sigterm() -> Iterator[threading.Event]:
    """The task runner answers it only with `on_kill`, after which the operator fails somehow."""
    came, own = threading.Event(), signal.getsignal(signal.SIGTERM)
    if not callable(own) or threading.current_thread() is not threading.main_thread():
        yield came
        return

    def note(number: int, frame: FrameType | None) -> None:
        came.set()
        own(number, frame)

    signal.signal(signal.SIGTERM, note)
    try:
        yield came
    finally:
        if signal.getsignal(signal.SIGTERM) is note:
            signal.signal(signal.SIGTERM, own)
