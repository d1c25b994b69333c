"""One call of the model, with a note of guidance at the end of its last message.

A message of its own would pass for the human's latest with other middleware, and not every
provider takes one after a tool's result.
"""

from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from habitus.schemas.envelope import Json

KEPT = "habitus_guidance"  # in an answer's metadata: the note that its thinking is bound to
_PLAIN = {"text", "image", "image_url", "file", "document", "audio", "input_audio", "video"}
_SIGNED = {"thinking", "redacted_thinking"}


class Guided:
    """`request` is for the model. The state's own messages are never changed."""

    def __init__(self, request: ModelRequest[Any], note: str) -> None:
        given = request.messages
        notes = [*map(_kept_note, given[1:]), note]
        self._note = note if note and given and _takes_text(given[-1]) else ""
        if any(notes):
            request = request.override(messages=list(map(_with_note, given, notes)))
        self.request = _cached_before_the_note(request) if self._note else request

    def answered(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """Anthropic refuses a block of thinking if anything before it has changed since."""
        if not (self._note and response.result and _is_signed(answer := response.result[0])):
            return response
        metadata = answer.response_metadata | {KEPT: self._note}
        kept = answer.model_copy(update={"response_metadata": metadata})
        return replace(response, result=[kept, *response.result[1:]])


def _cached_before_the_note(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Anthropic would cache up to the end of the note, and the next call has no such prefix."""
    settings, messages = dict(request.model_settings), list(request.messages)
    control = settings.pop("cache_control", None)
    if control and getattr(request.model, "_llm_type", "").startswith("anthropic"):
        for place in reversed(range(len(messages) - 1)):
            if _takes_text(message := messages[place]) and message.content:
                *others, last = _blocks(message)
                content = [*others, last | {"cache_control": control}]
                messages[place] = message.model_copy(update={"content": content})
                return request.override(messages=messages, model_settings=settings)
    return request


def _takes_text(message: AnyMessage) -> bool:
    """Not one that a provider reads by its own rules, such as a computer's screenshot."""
    return (
        isinstance(message, HumanMessage | ToolMessage)
        and "type" not in message.additional_kwargs
        and all(block.get("type") in _PLAIN for block in _blocks(message))
    )


def _kept_note(message: AnyMessage) -> str:
    return str(message.response_metadata.get(KEPT, "")) if isinstance(message, AIMessage) else ""


def _with_note(message: AnyMessage, note: str) -> AnyMessage:
    if not (note and _takes_text(message)):
        return message
    if isinstance(message.content, str):
        return message.model_copy(update={"content": f"{message.content}\n\n{note}"})
    return message.model_copy(update={"content": [*message.content, _text(note)]})


def _is_signed(answer: Any) -> bool:
    return isinstance(answer, AIMessage) and any(
        block.get("type") in _SIGNED
        or "signature" in (block.get("extras") or block.get("reasoning_content") or ())
        for block in _blocks(answer)
    )


def _blocks(message: AnyMessage) -> list[Json]:
    content = [message.content] if isinstance(message.content, str) else message.content
    return [_text(block) if isinstance(block, str) else block for block in content]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
