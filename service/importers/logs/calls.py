"""The tool calls and results in a message, in the formats of OpenAI and Anthropic.

Gateways and frameworks mix the formats in one run, so each piece is told by its own shape.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from habitus.service.importers.logs.model import dig, digest_of, error_of, text_at

# OpenAI's Responses. A call that has no `name` is named after its type.
_NAMED = frozenset({"function_call", "custom_tool_call", "mcp_call"})
_HOSTED = frozenset(
    {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}
    | {"mcp_call"}
)
_ANSWERED_APART = frozenset(
    {"computer_call", "shell_call", "local_shell_call", "apply_patch_call", "tool_search_call"}
    | {"clock_call", "video_metadata_call", "video_read_call", "program"}
)
_OTHER_ITEMS = frozenset(
    {"message", "reasoning", "item_reference", "compaction"}
    | {"mcp_list_tools", "mcp_approval_request", "mcp_approval_response"}
)
# Anthropic's Messages.
_TOOL_USES = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})

_CALL_KEY = re.compile(r"(tool|function)[_-]?(call|use|invocation)s?$", re.IGNORECASE)
_CALL_TYPE = re.compile(r"[_-]call$|^tool-(?!result|error)|^dynamic-tool$|^tool_call_item$")
_CALL_TAG = "<tool_call>"  # as open models write a call into their text
_DECLARATIONS = frozenset({"tools", "functions", "tool_choice", "usage", "tool_usage"})

# The sentence is what OpenAI's Agents SDK gives the model when a tool raises.
_ERROR_WORD = re.compile(r"\s*(error\b|an error occurred while running the tool)", re.IGNORECASE)
_STATUS = re.compile(r"\W*(?:error\W+)?(?:code\W+|http\W+)?([45]\d\d)\b", re.IGNORECASE)
_MESSAGES = ("error.message", "error", "error_message", "message")
_ARGUMENTS = ("function.arguments", "custom.input", "arguments", "args", "input")


class Call(NamedTuple):
    id: str
    name: str
    source: Any

    def digest(self) -> str | None:
        """Built-in tools, which act on a screen or a shell, have an `action` and so no digest."""
        return _digest_at(self.source, _ARGUMENTS)


class Result(NamedTuple):
    call_id: str
    name: str
    error: dict[str, str] | None
    source: Any

    def digest(self) -> str | None:
        return _digest_at(self.source, ("content", "output"))


Piece = Call | Result


def _digest_at(node: Any, paths: tuple[str, ...]) -> str | None:
    """JSON inside a text counts by its value, since a model's spacing and order of keys vary."""
    value = next((found for path in paths if (found := dig(node, path)) is not None), None)
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    with suppress(RecursionError):
        return None if value is None else digest_of(value)
    return None


def is_message(value: Any) -> bool:
    """Whether it is a message, or one of the items that stand among messages in Responses."""
    if dig(value, "role"):
        return True
    kind = text_at(value, "type")
    return kind in _OTHER_ITEMS or kind in _NAMED or any(_typed(value))


def pieces_of(message: Any) -> list[Piece]:
    """In their order. A result that says that its call is still running is left out."""
    pieces = [
        piece for node in (message, *_listed(dig(message, "content"))) for piece in _typed(node)
    ]
    # LangChain keeps a provider's blocks beside its own `tool_calls`.
    as_blocks = {piece.id for piece in pieces if isinstance(piece, Call)} - {""}
    for call in _listed(dig(message, "tool_calls") or dig(message, "function_call")):
        name = text_at(call, "function.name", "custom.name", "name")
        if name and (call_id := text_at(call, "id")) not in as_blocks:
            pieces.append(Call(call_id, name, call))
    answered = any(isinstance(piece, Result) for piece in pieces)
    if dig(message, "role") in ("tool", "function") and not answered:
        error = error_in(dig(message, "content"), _flag(message) or None)
        call_id = text_at(message, "tool_call_id")
        pieces.append(Result(call_id, text_at(message, "name"), error, message))
    return pieces


def unread_calls(record: Any, read: list[Piece]) -> Iterator[str]:
    """The key or the type of all else in the record that looks like a tool call."""
    sources = {id(piece.source) for piece in read}
    ids = {piece.id for piece in read if isinstance(piece, Call)} - {""}
    waiting = [("", record)]
    while waiting:
        key, node = waiting.pop()
        if isinstance(node, list):
            waiting += ((key, each) for each in node)
        elif isinstance(node, str) and key == "tool_calls" and node.startswith("[{"):
            yield "tool_calls as text"
        elif isinstance(node, dict) and node and id(node) not in sources:
            kind = text_at(node, "type")
            if dig(node, "role") == "assistant" and isinstance(said := dig(node, "content"), str):
                yield from [_CALL_TAG] * (0 if dig(node, "tool_calls") else said.count(_CALL_TAG))
            if _CALL_KEY.search(key):
                shape = key
            elif _CALL_KEY.search(kind) or _CALL_TYPE.search(kind):
                shape = kind
            else:
                waiting += (item for item in node.items() if item[0] not in _DECLARATIONS)
                continue
            if text_at(node, "call_id", "id") not in ids:
                yield shape[:60]


def _typed(node: Any) -> Iterator[Piece]:
    kind, name = text_at(node, "type"), text_at(node, "name")
    if kind in _TOOL_USES and name:
        yield Call(text_at(node, "id"), name, node)
    elif kind.endswith("tool_result"):
        if dig(node, "status") != "running":
            error = error_in(dig(node, "content"), _flag(node))
            yield Result(text_at(node, "tool_use_id"), "", error, node)
    elif name if kind in _NAMED else kind in _HOSTED or kind in _ANSWERED_APART:
        call = Call(text_at(node, "call_id", "id"), name or kind.removesuffix("_call"), node)
        yield call
        if kind in _HOSTED and _has_ended(node):
            failed = dig(node, "status") == "failed" or bool(dig(node, "error"))
            yield Result(call.id, call.name, error_in(node, failed), node)
    elif kind.endswith("_call_output") or kind in ("tool_search_output", "program_output"):
        call_id = text_at(node, "call_id", "id" if kind == "local_shell_call_output" else "call_id")
        tool = name or kind.removesuffix("_output").removesuffix("_call")
        if dig(node, "status") != "in_progress":
            yield Result(call_id, tool, error_in(dig(node, "output"), _flag(node) or None), node)


def _has_ended(hosted: Any) -> bool:
    """An MCP call may have no status."""
    told = any(dig(hosted, key) is not None for key in ("output", "error"))
    return told or dig(hosted, "status") in ("completed", "failed")


def _flag(result: Any) -> bool | None:
    """Whether the result says that it is a failure, if it says so either way."""
    if dig(result, "is_error") or dig(result, "status") in ("error", "failed"):
        return True
    denied = dig(result, "is_error") is False or dig(result, "status") == "completed"
    return False if denied else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def error_in(content: Any, failed: bool | None) -> dict[str, str] | None:
    """`failed` is what the format says. Where it says nothing, this goes by the habits of tools."""
    if failed is False:
        return None
    if isinstance(content, list):
        if any(dig(command, "outcome.type") == "timeout" for command in content):
            return error_of("timeout", "")
        content = _first_text(content)
    text = ""
    if isinstance(content, str):
        text = text_at({"text": content[:1000]}, "text")
        failed = failed or bool(_ERROR_WORD.match(content))
        with suppress(ValueError, RecursionError):
            content = json.loads(content)
    if not (failed or dig(content, "error") or text_at(content, "type").endswith("_result_error")):
        return None
    if not isinstance(content, dict):
        return error_of(status[1] if (status := _STATUS.match(text)) else "", text)
    told = {"text": _first_text(dig(content, "error.content"))}
    message = text_at(content, *_MESSAGES) or text_at(told, "text")
    return error_of(text_at(content, "error.code", "error_code"), message)


def _first_text(parts: Any) -> Any:
    if not isinstance(parts, list):
        return parts
    return next((text for part in parts if (text := dig(part, "text")) is not None), None)
