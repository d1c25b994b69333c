"""Carrying one context variable into threads, as tasks inherit it by themselves.

A step that hands an inner step to a thread must still know of that step's write, and lend it its
slot. Python has no hook for this, so two methods are wrapped, as tracing libraries wrap them.
Where the variable is empty, as it is outside any step, the wrappers change nothing.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial, wraps
from threading import Thread
from typing import Any

_Variable = ContextVar[tuple[Any, ...]]


@cache
def carry_into_threads(variable: _Variable) -> None:
    start = Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_within(self: Thread) -> None:
        if value := variable.get():
            vars(self)["run"] = partial(_run_once, variable, value, self, self.run)
        start(self)

    @wraps(submit)
    def submit_within(self: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if value := variable.get():
            # A thread that the pool starts for this is going to work for others too.
            work = partial(_with, variable, value, fn)
            return _with(variable, (), submit, self, work, *args, **kwargs)
        return submit(self, fn, *args, **kwargs)

    Thread.start = start_within  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_within  # type: ignore[method-assign,assignment]


def _run_once(variable: _Variable, value: Any, thread: Thread, run: Callable[[], None]) -> None:
    vars(thread).pop("run", None)  # it refers back to the thread
    _with(variable, value, run)


def _with(variable: _Variable, value: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = variable.set(value)
    try:
        return work(*args, **kwargs)
    finally:
        variable.reset(token)
