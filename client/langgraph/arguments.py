"""A tool's arguments as its function is going to get them, and what else decides its result."""

import inspect
import json
import uuid
from contextlib import suppress
from copy import deepcopy
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from langgraph.prebuilt import ToolRuntime

from habitus.client.readable import readable
from habitus.client.serialization import Snapshot
from habitus.client.variants import first_variant_of
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive

_STORABLE = (str, int, float, Decimal, uuid.UUID, date, time, timedelta)
_READERS_OF_THE_RUN = {"ensure_config", "get_config", "get_runtime", "get_store"}
_OF_ONE_RUN = ("__", "checkpoint_", "thread_id", "run_id", "langgraph_request_id")


class Arguments:
    """`given` is what the tool is invoked with. `inputs` is what rules and people are shown."""

    def __init__(self, tool: BaseTool | None, given: Json, call_id: str | None) -> None:
        self.tool, self.given, self._call_id = tool, given, call_id
        visible = tool._filter_injected_args(given) if tool else given
        self.chosen = {k: v for k, v in visible.items() if not isinstance(v, ToolRuntime)}
        self._injected = {k: v for k, v in given.items() if k not in self.chosen}
        self._settled = self.chosen
        if tool is not None:
            with suppress(Exception):  # the tool itself will say what is wrong
                self._settled = self._settle(tool, call_id)
        self.inputs: Json = readable(self._settled)
        self._fields = _fields_of(tool)
        for name, field in self._fields.items():
            if field.alias in self.chosen and name in self.inputs:
                self.inputs[field.alias] = self.inputs[name]

    @property
    def generated(self) -> Json:
        """The defaults that a factory made, such as an id or the time. It would make others."""
        return {
            field.alias or name: self._settled[name]
            for name, field in self._fields.items()
            if field.default_factory
            and self.chosen.keys().isdisjoint((name, field.alias))
            and isinstance(self._settled.get(name), _STORABLE)
        }

    def with_values(self, values: Json) -> "Arguments":
        return Arguments(self.tool, self.given | values, self._call_id) if values else self

    @property
    def digest(self) -> str:
        """The same in any process for the same call, whatever is generated for it."""
        plain = {
            name: value
            for name, value in self._settled.items()
            if isinstance(value, str | int | float | Decimal | None)
            and not (name in self._fields and self._fields[name].default_factory)
        }
        name = self.tool.name if self.tool else None
        described = [name, readable(self.chosen), readable(plain)]
        return derive(json.dumps(described, sort_keys=True, default=lambda v: type(v).__name__))

    def variant(self, runtime: ToolRuntime[Any, Any]) -> str:
        """Keeps one caller's cached result from another, and sends nothing of theirs."""
        if self.tool is None or _reads_the_run(_function_of(self.tool)):
            return uuid.uuid4().hex
        configurable = runtime.config.get("configurable", {})
        settings = {k: v for k, v in configurable.items() if not k.startswith(_OF_ONE_RUN)}
        # What a snapshot cannot read, such as a store, equals nothing.
        around = Snapshot([self._injected, runtime.context, settings]).data
        return derive(
            first_variant_of(_function_of(self.tool)), json.dumps(around, sort_keys=True)
        )[:32]

    def _settle(self, tool: BaseTool, call_id: str | None) -> Json:
        # A copy, since a validator may change what it is given, and the tool runs it again.
        parsed: Any = tool._parse_input(_copied(self.chosen) | self._injected, call_id)
        settled = tool._filter_injected_args(parsed)
        if not isinstance(tool.args_schema, type):  # then the function's own defaults apply
            with suppress(KeyError, ValueError):  # a schema with no properties, or a builtin
                for name, parameter in inspect.signature(_function_of(tool)).parameters.items():
                    if parameter.default is not parameter.empty and name in tool.args:
                        settled.setdefault(name, parameter.default)
        return {name: value for name, value in settled.items() if name not in self._injected}


def _copied(values: Json) -> Json:
    try:
        return deepcopy(values)
    except TypeError:  # a middleware has added a client, or the like
        return dict(values)


def _fields_of(tool: BaseTool | None) -> dict[str, Any]:
    schema = tool.args_schema if tool else None
    return dict(get_fields(schema)) if isinstance(schema, type) else {}


def _function_of(tool: BaseTool) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def _reads_the_run(function: Any) -> bool:
    """By a parameter for the config, or by asking LangGraph for it."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is not None and not _READERS_OF_THE_RUN.isdisjoint(code.co_names):
        return True
    try:
        return RunnableConfig in get_type_hints(getattr(function, "func", function)).values()
    except (NameError, TypeError):  # nor can LangChain read them, to inject anything
        return False
