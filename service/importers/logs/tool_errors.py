"""Whether a tool's result is a failure, and its code and message."""

import json
import re
from contextlib import suppress
from typing import Any

from habitus.service.importers.logs.records import dig, error_of, text_at

# The sentence is what OpenAI's Agents SDK gives the model when a tool raises.
_ERROR_WORD = re.compile(r"\s*(error\b|an error occurred while running the tool)", re.IGNORECASE)
_STATUS = re.compile(r"\W*(?:error\W+)?(?:code\W+|http\W+)?([45]\d\d)\b", re.IGNORECASE)
_MESSAGES = ("error.message", "error", "error_message", "message")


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
