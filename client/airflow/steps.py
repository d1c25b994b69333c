"""Which step a task is: its dependency, its action and its effect."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from habitus.client.airflow import options
from habitus.client.steps import Step

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator

    from habitus.schemas.steps import StepEffect

_EFFECTS: "dict[str, StepEffect]" = {
    "GET": "read",
    "HEAD": "read",
    "PUT": "idempotent",
    "DELETE": "idempotent",
    "POST": "write",
    "PATCH": "write",
}


def step_of(task: "BaseOperator") -> Step:
    given, found = options.imported("steps"), None
    if isinstance(given, Mapping):
        names = task.task_id, _name_of(task), f"{task.dag_id}.{task.task_id}"
        fitting = (key for key in given if any(fnmatchcase(name, key) for name in names))
        found = next((given[key] for key in fitting), None)
    elif callable(given):
        found = given(task)
    elif given is not None:
        raise TypeError(f"[habitus] steps: must name a dict or a function, not {given!r}")
    if found is not None and not isinstance(found, Step):
        raise TypeError(f"[habitus] steps: must give a Step for {task.task_id}, not {found!r}")
    return found or default_step(task)


def default_step(task: "BaseOperator") -> Step:
    """Its one connection is its dependency. With none or several, its name says which that is."""
    name, given = _name_of(task), vars(task).items()
    connections = {
        value for key, value in given if key.endswith("conn_id") and isinstance(value, str)
    }
    if len(connections) == 1 and (plugin := connections.pop()):
        step = Step(plugin[:255], name.removeprefix(f"{plugin}_") or "run")
    else:
        step = Step.named(name)
    return replace(step, effect=_effect_of(task))


def _name_of(task: "BaseOperator") -> str:
    """Without its groups, and the number that Airflow adds for a function's second use."""
    group = task.task_group.group_id if task.task_group else None
    return re.sub(r"__\d+$", "", task.task_id.removeprefix(f"{group}."))


def _effect_of(task: "BaseOperator") -> "StepEffect | None":
    from airflow.sdk import BaseSensorOperator

    if isinstance(task, BaseSensorOperator):
        return "read"
    is_a_request = hasattr(task, "http_conn_id")
    return _EFFECTS.get(str(getattr(task, "method", "")).upper()) if is_a_request else None
