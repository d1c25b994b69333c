"""What rules see of a task's arguments and its result. Airflow's secrets are not among it."""

import inspect
import json
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk._shared.secrets_masker import redact
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from habitus.client.serialization import Snapshot, opaque
from habitus.client.steps import arguments_of
from habitus.schemas.ids import derive
from habitus.schemas.plain import Json

_OF_THE_FUNCTION = ("op_args", "op_kwargs")
_PLAIN = (str, int, float, dict, date, type(None))
_PLACEHOLDER = re.compile(r"<\w+ [0-9a-f]{32}>")
_DEEPEST = 64


def inputs_of(task: BaseOperator, context: Context) -> Json:
    """A Python task's arguments by name, any task's rendered fields, and `params`."""
    function = getattr(task, "python_callable", None)
    names = [name for name in task.template_fields if not (function and name in _OF_THE_FUNCTION)]
    found = {name: value for name in names if (value := getattr(task, name, None)) is not None}
    if params := context.get("params"):
        found["params"] = dict(params)
    if function is not None:
        args, kwargs = getattr(task, "op_args", ()), getattr(task, "op_kwargs", {})
        found |= arguments_of(function, args, {**_injected(function, args, context), **kwargs})
    hidden: Json = _hidden(Snapshot(found).data)
    return hidden


def _injected(function: Any, args: Sequence[Any], context: Mapping[str, Any]) -> Json:
    """What Airflow passes from the context. Through an object of it, a task may read anything."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[len(args) :]
    except (TypeError, ValueError):
        return {}
    found: Json = {}
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            found[parameter.name] = opaque()
        elif parameter.name in context:
            value = context[parameter.name]  # `isinstance` would fetch a lazy one
            found[parameter.name] = value if issubclass(type(value), _PLAIN) else opaque()
    return found


def without_secrets(result: Any) -> Any:
    """One that had some is of a type that no cache serves."""
    data = Snapshot(result).data
    if (hidden := _hidden(data)) == data:
        return result
    return OrderedDict(hidden) if isinstance(hidden, dict) else object()


def masked(text: str) -> str:
    return str(redact(text))


def _hidden(data: Any) -> Any:
    """Not by stars, under which two customers' keys would be equal."""
    return redact(data, max_depth=_DEEPEST, replacement=opaque())


def digest_of(inputs: Json, names: Sequence[str]) -> str:
    """The same in each process, as long as these fields are."""
    text = json.dumps({name: inputs.get(name) for name in names}, sort_keys=True)
    return derive(_PLACEHOLDER.sub("", text))


def variant_of(ti: RuntimeTaskInstance, context: Context) -> str:
    """All else that is likely to decide a result: the code, and the data that the run is for."""
    parts = [ti.dag_id, ti.task_id, context.get("logical_date"), context.get("partition_key")]
    if ti.is_mapped and not hasattr(ti.task, "python_callable"):
        parts += [ti.run_id, ti.map_index]  # it may be mapped over a field that is no template
    code: object = ti.dag_version_id
    with suppress(OSError):  # as in a zip file
        code = Path(ti.task.dag.fileloc).read_bytes()
    return derive(*map(str, parts), str(code))
