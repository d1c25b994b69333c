"""A tool's arguments as its function is going to get them, and what else decides its result."""

import inspect
import json
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agents import FunctionTool
from agents._function_tool_arguments import PreparedFunctionArguments
from agents.mcp.util import _MCPToolSource
from agents.tool import _FailureHandlingFunctionToolInvoker

from habitus.client.readable import readable
from habitus.client.serialization import Function, Snapshot, comparable
from habitus.client.steps import arguments_of
from habitus.client.variants import first_variant_of
from habitus.schemas.envelope import Json


class Arguments:
    """`text` is the model's. `inputs` is what rules and people are shown.

    A decorated function is then given the very objects that are `prepared` here, so its validators
    and its factories of defaults run once.
    """

    def __init__(self, tool: FunctionTool, text: str) -> None:
        self._tool, self.text = tool, text
        source = tool._mcp_server_ref
        self._source = source if isinstance(source, _MCPToolSource) else None
        self._given = _parsed(self._source.normalize_arguments(text) if self._source else text)
        self.function: Function | None = getattr(tool, "__wrapped__", None)
        self.prepared: PreparedFunctionArguments | None = None
        self._takes_context = True
        self.inputs: Json = Snapshot(_by_schema(self._given, tool.params_json_schema)).data
        self._prepare(text)

    @property
    def is_mcp(self) -> bool:
        return self._source is not None

    @property
    def variant(self) -> str | None:
        """None if its result may depend on the run, and so is never to come from the cache."""
        server: Any = self._source and self._source()
        if server is not None:
            readers = ("tool_meta_resolver", "custom_data_extractor")
            is_plain = not any(getattr(server, name, None) for name in readers)
            return vars(server).setdefault("_habitus", uuid.uuid4().hex) if is_plain else None
        return None if self._takes_context or not self.function else first_variant_of(self.function)

    def become(self, shown: Json) -> bool:
        """Whether they are as they were shown, once generated defaults have their old values."""
        if comparable(self.inputs) != comparable(shown):
            self._prepare(json.dumps(_pinned(self._given, self.inputs, shown)))
        return comparable(self.inputs) == comparable(shown)

    def _prepare(self, text: str) -> None:
        invoker = self._tool.on_invoke_tool
        if self.function is None or not isinstance(invoker, _FailureHandlingFunctionToolInvoker):
            return
        with suppress(Exception):  # the tool itself will say what is wrong
            validate: Any = invoker.prepare_arguments(text, self._tool.name).owner  # type: ignore[union-attr]
            prepared = validate(text, self._tool.name)
            schema = inspect.getclosurevars(validate).nonlocals["schema"]
            context = [None] * schema.takes_context
            named = arguments_of(self.function, [*context, *prepared.args], prepared.kwargs)
            values = readable(dict(list(named.items())[len(context) :]))
            for name, field in schema.params_pydantic_model.model_fields.items():
                if field.alias and name in values:
                    values[field.alias] = values[name]
            self.inputs, self._takes_context = Snapshot(values).data, schema.takes_context
            self.prepared = replace(prepared, arguments=self.text)


def _parsed(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict):
            return given
    return {}


def _by_schema(value: Any, schema: Any, root: Json | None = None) -> Any:
    """As whoever validates it is likely to read it: with defaults, and "5" for a number as 5."""
    if not isinstance(schema, dict):
        return value
    root = root or schema
    if isinstance(reference := schema.get("$ref"), str):
        schema = root.get("$defs", {}).get(reference.rpartition("/")[2], {})
    options = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
    if len(options) == 1:
        return _by_schema(value, options[0], root)
    if isinstance(value, dict) and isinstance(fields := schema.get("properties"), dict):
        described = {name: one for name, one in fields.items() if isinstance(one, dict)}
        defaults = {name: one["default"] for name, one in described.items() if "default" in one}
        given = {name: _by_schema(one, fields.get(name), root) for name, one in value.items()}
        return defaults | given
    if isinstance(value, list):
        return [_by_schema(one, schema.get("items"), root) for one in value]
    if isinstance(value, str) and schema.get("type") in ("integer", "number"):
        for number in (int, float):
            with suppress(ValueError):
                return number(value)
    return value


def _pinned(given: Any, now: Any, shown: Any) -> Any:
    """`given`, with what was shown for each value that it leaves out and that differs now."""
    if all(isinstance(one, list) for one in (given, now, shown)):
        is_even = len(given) == len(now) == len(shown)
        return list(map(_pinned, given, now, shown)) if is_even else given
    if not all(isinstance(one, dict) for one in (given, now, shown)):
        return given
    changed = [name for name in shown if comparable(shown[name]) != comparable(now.get(name))]
    return given | {
        name: _pinned(given[name], now.get(name), shown[name]) if name in given else shown[name]
        for name in changed
    }
