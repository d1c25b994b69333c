"""The spans of agents, their tools and their models, by the GenAI conventions.

Each attribute is looked for under its present name, then under older ones, and then under those
of OpenInference, OpenLLMetry and Vercel's AI SDK.
"""

from contextlib import suppress
from typing import Any

import msgspec

from habitus.service.traces.reported import as_name
from habitus.service.traces.spans import Attributes, OtelSpan
from habitus.service.traces.work import Work, call, first, text

_SAYING_WHAT = (
    *("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind"),
    *("llm.request.type", "ai.operationId"),
)
_OPERATIONS = {
    spelling: operation
    for operation, others in {
        "execute_tool": "tool ai.toolcall",
        "invoke_agent": "agent ai.generatetext ai.streamtext ai.generateobject ai.streamobject",
        "invoke_workflow": "workflow",
        "chat": "llm dogenerate dostream",
        "text_completion": "completion",
        "embeddings": "embedding doembed",
        "retrieval": "retriever",
        "rerank": "reranker dorerank",
        "generate_content": "",
    }.items()
    for spelling in (operation, *others.split())
}
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "tool_arguments", "ai.toolCall.args"),
    *("input.value", "traceloop.entity.input"),
)
_AGENT_NAMES = ("gen_ai.agent.name", "agent.name", "agent_name", "ai.telemetry.functionId")
_WORKFLOW_NAMES = ("gen_ai.workflow.name", "traceloop.workflow.name")
_DEFAULT_NAMES = ("agent workflow", "agent run", "langgraph", "runnablesequence")
_PROVIDERS = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_PROMPTS = ("gen_ai.prompt", "input.value", "ai.prompt.messages")
_WITH_THE_PROMPT = ("gen_ai.request.model", "llm.model_name", "gen_ai.system_instructions")
_LONGEST_PARSED = 1 << 16  # characters, each three of which may become an object


def work_of(span: OtelSpan) -> Work | None:
    """A framework's own span is plain, and has no name: that may be a prompt."""
    attributes = span.attributes
    said = text(attributes, *_SAYING_WHAT) or ""
    own_name = as_name(span.name.removeprefix(f"{said} ")) if span.name != said else None
    match operation := _operation(span, said.lower()):
        case "execute_tool":
            return _tool(attributes, text(attributes, *_TOOL_NAMES) or own_name or "tool")
        case "invoke_agent":
            name = _chosen(text(attributes, *_AGENT_NAMES) or own_name)
            workflow = _chosen(text(attributes, *_WORKFLOW_NAMES))
            return Work("agent", workflow=workflow or name, role=name)
        case "invoke_workflow":
            return Work("agent", workflow=_chosen(text(attributes, *_WORKFLOW_NAMES) or own_name))
        case str():
            return call(
                "model",
                _provider(attributes),
                operation,
                effect="read",
                arguments=_asked(attributes),
            )
    return Work("plain") if said else None


def _operation(span: OtelSpan, said: str) -> str | None:
    if said == "chain" and not any(span.parent_id):
        return "invoke_workflow"
    if said:
        return _OPERATIONS.get(said) or _OPERATIONS.get(said.rpartition(".")[2])
    if text(span.attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return "execute_tool"
    if text(span.attributes, "gen_ai.request.model"):
        return "chat"
    return "invoke_agent" if span.name == "agent run" else None


def _chosen(name: str | None) -> str | None:
    """None for what a framework calls all that nobody has named."""
    return None if name and name.lower() in _DEFAULT_NAMES else name


def _tool(attributes: Attributes, name: str) -> Work:
    arguments = _whole(first(attributes, *_TOOL_ARGUMENTS))
    if isinstance(arguments, dict) and "input_str" in arguments:  # beside LangChain's ids
        arguments = arguments["input_str"]
    plugin, _, action = name.partition("_")  # as the adapters read a tool's name
    if plugin and action:
        return call("tool", plugin, action, arguments=arguments)
    return Work("tool", name, arguments=arguments)


def _provider(attributes: Attributes) -> str:
    vercels = (text(attributes, "ai.model.provider") or "").partition(".")[0]  # `openai.chat`
    return (vercels or text(attributes, *_PROVIDERS) or "model").lower()


def _asked(attributes: Attributes) -> list[Any] | None:
    messages = attributes.get("gen_ai.input.messages")
    if isinstance(messages, str) and '"content"' not in messages:  # only their roles are recorded
        return None
    prompt = _whole(messages or first(attributes, *_PROMPTS))
    return [prompt, *map(attributes.get, _WITH_THE_PROMPT)] if prompt else None


def _whole(value: Any) -> Any:
    """None if it is hidden or cut short, or different calls would look alike. JSON is parsed, so
    that the order of its keys does not count."""
    if not isinstance(value, str):
        return value
    is_cut = value.startswith(("{", "[")) and not value.rstrip().endswith(("}", "]"))
    if is_cut or value == "__REDACTED__":
        return None
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(value) if len(value) <= _LONGEST_PARSED else value
    return value
