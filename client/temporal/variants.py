"""What decides an activity's result beside its arguments, and so belongs in a cache's key."""

import inspect
from types import CodeType, FunctionType

from temporalio import activity
from temporalio.worker import ExecuteActivityInput

from habitus.client.serialization import Function
from habitus.client.variants import captured, variant_of
from habitus.schemas.ids import derive

_TRACING = "_tracer-data"  # it differs for every activity
_IDENTITIES = {"workflow_id", "workflow_run_id", "workflow_type", "activity_id", "task_queue"}
_MOST_FUNCTIONS = 1000


class Variants:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Function, str, list[str]]] = {}  # the function keeps its id

    def of(self, input: ExecuteActivityInput, info: activity.Info) -> str:
        """Headers carry a caller's context, such as its tenant, and so may a workflow's id."""
        if id(input.fn) not in self._known:
            self._known[id(input.fn)] = input.fn, *_describe(input.fn)
            if len(self._known) > _MOST_FUNCTIONS:  # another interceptor may wrap each call
                del self._known[next(iter(self._known))]
        _, own, fields = self._known[id(input.fn)]
        headers = sorted(
            (name, payload.data) for name, payload in input.headers.items() if name != _TRACING
        )
        read = [getattr(info, field) for field in ("namespace", "activity_type", *fields)]
        return derive(ascii((own, headers, read)))[:16]


def _describe(function: Function) -> tuple[str, list[str]]:
    """Its own variant, and the fields of `activity.Info` on which its result may depend."""
    fields = sorted(_IDENTITIES & _names_in(function))
    if isinstance(function, FunctionType):
        return variant_of(function), fields
    # Each worker has an object of its own, but those of one task queue stand in for each other.
    return "", [*fields, "task_queue"]


def _names_in(function: object) -> set[str]:
    """The names in its code, and in that of the functions of its package that it calls."""
    package = _package_of(function)
    names: set[str] = set()
    seen: set[FunctionType] = set()
    pending = [function, inspect.getattr_static(function, "__call__", None)]
    while pending:
        found = pending.pop()
        found = found.__func__ if inspect.ismethod(found) else found
        if not isinstance(found, FunctionType) or found in seen:
            continue
        seen.add(found)
        pending.append(vars(found).get("__wrapped__"))
        if _package_of(found) == package:
            own = _names_of(found.__code__)
            names |= own
            pending += [*captured(found), *map(found.__globals__.get, own)]
            if inspect.ismethod(function):
                pending += [inspect.getattr_static(function.__self__, name, None) for name in own]
    return names


def _names_of(code: CodeType) -> set[str]:
    inner = (_names_of(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _package_of(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]
