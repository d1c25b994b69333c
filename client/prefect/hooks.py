"""What we add to the options of a task or a flow, and how it outlasts changes to them.

`with_options` builds a new object, in which only the function is sure to be the old one. So our
wrapper of that function puts these back, on whichever object is being run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar
from uuid import UUID
from weakref import WeakValueDictionary

from prefect import Flow, Task
from prefect.client.schemas.objects import State, TaskRun

from habitus.client.prefect.notes import cleaning_up
from habitus.client.prefect.transactions import IDLE
from habitus.client.serialization import Function
from habitus.client.sync_async import Pace
from habitus.client.wrapping import governed

AnyFlow = TypeVar("AnyFlow", bound=Flow[..., Any])
_TASK_ENDINGS = ("on_completion_hooks", "on_failure_hooks")
_FLOW_ENDINGS = (*_TASK_ENDINGS, "on_cancellation_hooks", "on_crashed_hooks")
_not_to_retry: WeakValueDictionary[UUID, TaskRun] = WeakValueDictionary()


@dataclass(frozen=True)
class Ending:
    """The hook that tells habitus how a run ended."""

    report: Callable[[Any, Any, State[Any]], None]
    __name__ = "report_to_habitus"  # for Prefect's log

    def __call__(self, task_or_flow: Any, run: Any, state: State[Any], /) -> None:
        self.report(task_or_flow, run, state)


@dataclass(frozen=True)
class _RetryGuard:
    """Prefect takes an exception here for "do not retry", so this asks habitus nothing."""

    own: Function | None

    def __call__(self, task: Task[..., Any], run: TaskRun, state: State[Any]) -> Any:
        return run.id not in _not_to_retry and (self.own is None or self.own(task, run, state))


def forbid_retries(run: TaskRun) -> None:
    _not_to_retry[run.id] = run


def guard_task(task: Task[..., Any], ending: Ending | None) -> None:
    if not isinstance(task.retry_condition_fn, _RetryGuard):
        task.retry_condition_fn = _RetryGuard(task.retry_condition_fn)
    _wrap_hooks(task, "on_failure_hooks", _clean_up)
    _wrap_hooks(task, "on_rollback_hooks", partial(_unless_idle, _clean_up))
    _wrap_hooks(task, "on_commit_hooks", partial(_unless_idle, _call))
    if ending is not None:
        _end_with(task, _TASK_ENDINGS, ending)


def guard_flow(flow: Flow[..., Any], ending: Ending) -> None:
    _wrap_hooks(flow, "on_failure_hooks", _clean_up)
    _end_with(flow, _FLOW_ENDINGS, ending)


def with_ending(flow: AnyFlow, *endings: Ending) -> AnyFlow:
    """A copy. A runner calls the hooks of a crashed run from a process that never ran the flow."""
    kind: type = type(flow)
    own: AnyFlow = object.__new__(_keeping_endings(kind))
    vars(own).update(vars(flow))
    for ending in endings:
        _end_with(own, _FLOW_ENDINGS, ending)
    return own


class _KeepsEndings:
    def with_options(self: Any, **options: Any) -> Any:
        endings = [hook for hook in self.on_crashed_hooks if isinstance(hook, Ending)]
        return with_ending(super().with_options(**options), *endings)  # type: ignore[misc]


@cache
def _keeping_endings(kind: type) -> Any:
    return (
        kind if issubclass(kind, _KeepsEndings) else type(kind.__name__, (_KeepsEndings, kind), {})
    )


def _end_with(owner: object, names: tuple[str, ...], ending: Ending) -> None:
    """It comes last, since other hooks may call tasks. The old list may be another flow's too."""
    for name in names:
        setattr(owner, name, [*(hook for hook in getattr(owner, name) if hook != ending), ending])


def _wrap_hooks(owner: object, name: str, call: Function) -> None:
    def wrapped(hook: Function) -> Function:
        wrapper = governed(hook, partial(call, hook))
        vars(wrapper)["habitus_wraps"] = hook
        return wrapper

    hooks = getattr(owner, name)
    if not all(map(_is_ours, hooks)):
        setattr(owner, name, [hook if _is_ours(hook) else wrapped(hook) for hook in hooks])


def _is_ours(hook: Function) -> bool:
    return isinstance(hook, Ending) or hasattr(hook, "habitus_wraps")


async def _call(hook: Function, pace: Pace, args: Any, kwargs: Any) -> Any:
    return await pace.call(hook, *args, **kwargs)


async def _clean_up(hook: Function, pace: Pace, args: Any, kwargs: Any) -> Any:
    token = cleaning_up.set(True)
    try:
        return await _call(hook, pace, args, kwargs)
    finally:
        cleaning_up.reset(token)


async def _unless_idle(call: Function, hook: Function, pace: Pace, args: Any, kwargs: Any) -> Any:
    """A payment that was skipped must not be refunded."""
    return None if args[0].get(IDLE, False) else await call(hook, pace, args, kwargs)
