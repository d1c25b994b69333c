"""What a span is, by OpenTelemetry's semantic conventions. Nothing else of it is kept.

Each attribute is looked for under its present name, then under older ones, and then under those
of OpenInference, OpenLLMetry and Vercel's AI SDK.
"""

import hmac
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args
from urllib.parse import urlsplit

import msgspec

from habitus.schemas.envelope import Label
from habitus.schemas.steps import Error, Status, StepEffect
from habitus.schemas.traces import MOST_ATTRIBUTES, Span, SpanKind
from habitus.service.traces import spans as otel
from habitus.service.traces.error_codes import error_named
from habitus.service.traces.reported import Rejected, Reported, as_name
from habitus.service.traces.spans import Attributes, OtelSpan

_PEOPLE = ("habitus.user_id", "user.id", "enduser.id", "enduser.pseudo.id")
_OF_THE_CASE = "habitus.attribute."
_THEIR_KINDS = ("openinference.span.kind", "traceloop.span.kind")

_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "tool_arguments", "ai.toolCall.args"),
    *("input.value", "traceloop.entity.input"),
)
_AGENT_NAMES = ("gen_ai.agent.name", "agent.name", "gen_ai.agent.id")
_WORKFLOW_NAMES = ("gen_ai.workflow.name", "traceloop.workflow.name")

_PROVIDERS = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_INFERENCES = {name: name for name in ("chat", "generate_content", "text_completion", "embeddings")}
_INFERENCES |= {"llm": "chat", "completion": "text_completion", "embedding": "embeddings"}
_INFERENCES |= {"retrieval": "retrieval", "retriever": "retrieval"}
_PROMPTS = ("gen_ai.input.messages", "gen_ai.prompt", "input.value", "ai.prompt.messages")
_WITH_THE_PROMPT = ("gen_ai.request.model", "gen_ai.system_instructions")
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
)

_METHODS = ("http.request.method", "http.method")
_HTTP_STATUSES = ("http.response.status_code", "http.status_code")
_HOSTS = ("peer.service", "server.address", "net.peer.name", "http.host")
_URLS = ("url.full", "http.url")
_EFFECTS: dict[str, StepEffect] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "SELECT"), "read"),
    **dict.fromkeys(("PUT", "DELETE"), "idempotent"),
}
_GRPC = {4: "DEADLINE_EXCEEDED", 8: "RESOURCE_EXHAUSTED", 14: "UNAVAILABLE"}
# Calls of other kinds: what names the dependency, and what the action. Never the span's name,
# which may be a whole statement.
_OTHER_REQUESTS = (
    (("db.system.name", "db.system"), ("db.operation.name", "db.operation"), "query"),
    (("rpc.service", "rpc.system.name", "rpc.system"), ("rpc.method",), "call"),
    (("messaging.system",), ("messaging.operation.name", "messaging.operation"), "send"),
)
_NO_WORK = ("asgi.event.type", "express.type", "koa.type", "mcp.method.name")
_LONGEST_PLUGIN, _MOST_TOKENS, _LONGEST_LABEL = 120, 1e12, 100
_SECONDS = re.compile(r"\d{1,9}(\.\d+)?")


class _Work(NamedTuple):
    kind: SpanKind
    name: str | None = None
    plugin: str | None = None
    effect: StepEffect | None = None
    arguments: Any = None
    workflow: str | None = None
    role: str | None = None


@dataclass(frozen=True)
class Conventions:
    """Digests are keyed with `key`. The rest are attributes to read before the usual ones."""

    key: bytes
    person: str | None = None
    role: str | None = None
    attributes: tuple[str, ...] = ()

    def add(self, reported: Reported, spans: Iterable[OtelSpan | Rejected]) -> None:
        for one in spans:
            try:
                if isinstance(one, Rejected):
                    raise one
                one.check()
            except Rejected as fault:
                reported.rejected[str(fault)] += 1
                continue
            stated = {**one.resource, **one.attributes}
            if stated.get("logfire.span_type") != "pending_span":  # a copy, sent at its start
                person = _text(stated, self.person, *_PEOPLE)
                reported.spans[one.trace_id.hex(), person].append(self._span(one, stated))

    def _span(self, one: OtelSpan, stated: Attributes) -> Span:
        service = _text(stated, "service.name")
        work, (status, error) = _work(one, service), _outcome(one)
        effect: Any = (_text(one.attributes, "habitus.effect") or "").lower()
        counts = [_first(one.attributes, *names) for names in _TOKENS]
        tokens = [n for n in counts if type(n) in (int, float) and 0 <= n <= _MOST_TOKENS]
        return Span(
            id=one.span_id.hex(),
            kind=work.kind,
            parent_id=one.parent_id.hex() if any(one.parent_id) else None,
            parent_is_remote=bool(one.flags & otel.REMOTE_PARENT) or work.kind == "entry",
            name=work.name,
            plugin=work.plugin,
            effect=effect if effect in get_args(StepEffect) else work.effect,
            digest=None if work.arguments is None else self._digest(work.arguments),
            start=one.start // 1000,
            end=max(one.start, one.end) // 1000,
            status=status,
            error=error,
            tokens=float(sum(tokens)) if tokens and work.kind == "model" else None,
            service=service,
            workflow=_text(stated, "habitus.agent_id") or work.workflow,
            role=_text(stated, self.role, "habitus.role_id") or work.role,
            attributes=self._labels(stated) or None,
        )

    def _digest(self, arguments: Any) -> str:
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):  # so that the order of keys does not count
                arguments = msgspec.json.decode(arguments)
        text = msgspec.json.encode(arguments, order="sorted")
        return hmac.digest(self.key, text, "sha256")[:12].hex()

    def _labels(self, stated: Attributes) -> dict[str, Label]:
        names = [*self.attributes, *(name for name in stated if name.startswith(_OF_THE_CASE))]
        found = {as_name(n.removeprefix(_OF_THE_CASE)): _label(stated.get(n)) for n in names}
        labels = [(name, value) for name, value in found.items() if name and value is not None]
        return dict(labels[:MOST_ATTRIBUTES])


def _label(value: Any) -> Label:
    if isinstance(value, int | float):
        return value if abs(value) < 2**53 else None
    return as_name(value) if isinstance(value, str) and len(value) <= _LONGEST_LABEL else None


def _first(attributes: Attributes, *names: str | None) -> Any:
    return next((attributes[name] for name in names if name and name in attributes), None)


def _text(attributes: Attributes, *names: str | None) -> str | None:
    return next(filter(None, (as_name(attributes.get(name or "")) for name in names)), None)


def _work(span: OtelSpan, service: str | None) -> _Work:
    attributes = span.attributes
    if work := _of_an_agent(span):
        return work
    if span.kind in (otel.SERVER, otel.CONSUMER):
        route = _text(attributes, "http.route", "rpc.method")
        parts = filter(None, (service, route and _text(attributes, *_METHODS), route))
        return _Work("entry", workflow=as_name(" ".join(parts)))
    if method := _text(attributes, *_METHODS):
        return _http_request(attributes, method.upper())
    for systems, operations, usual in _OTHER_REQUESTS:
        if system := _text(attributes, *systems):
            action = _text(attributes, *operations) or usual
            is_a_message = span.kind == otel.PRODUCER or action.upper() in ("INSERT", "UPDATE")
            effect = "write" if is_a_message else _EFFECTS.get(action.upper())
            return _call("request", system, action)._replace(effect=effect)
    is_work = not any(name in attributes for name in _NO_WORK)
    return _Work("plain", as_name(span.name) if is_work else None)


def _of_an_agent(span: OtelSpan) -> _Work | None:
    attributes = span.attributes
    said = _text(attributes, "gen_ai.operation.name", *_THEIR_KINDS, "llm.request.type") or ""
    operation = said.lower()
    own_name = as_name(str(span.name).removeprefix(f"{said} "))
    names_a_tool = not operation and _text(attributes, "gen_ai.tool.name", "ai.toolCall.name")
    if operation in ("execute_tool", "tool") or names_a_tool:
        name = _text(attributes, *_TOOL_NAMES) or own_name or "tool"
        plugin, _, action = name.partition("_")  # as the adapters read a tool's name
        work = _call("tool", plugin, action) if plugin and action else _Work("tool", name)
        return work._replace(arguments=_first(attributes, *_TOOL_ARGUMENTS))
    if operation in ("invoke_agent", "agent"):
        name = _text(attributes, *_AGENT_NAMES) or (own_name if own_name != said else None) or ""
        workflow = _text(attributes, *_WORKFLOW_NAMES) or name or None
        return _Work("agent", workflow=workflow, role=name or None)
    if operation in ("invoke_workflow", "workflow"):
        return _Work("agent", workflow=_text(attributes, *_WORKFLOW_NAMES) or own_name)
    provider = _text(attributes, *_PROVIDERS)
    if operation in _INFERENCES or (not operation and "gen_ai.request.model" in attributes):
        work = _call("model", (provider or "model").lower(), _INFERENCES.get(operation, "chat"))
        prompt = _first(attributes, *_PROMPTS)
        arguments = prompt and [prompt, *map(attributes.get, _WITH_THE_PROMPT)]
        return work._replace(effect="read", arguments=arguments or None)
    return _Work("plain") if operation else None


def _http_request(attributes: Attributes, method: str) -> _Work:
    """A path may hold ids, so only its template names the step."""
    url, host = _first(attributes, *_URLS), _text(attributes, *_HOSTS)
    if host is None and isinstance(url, str):
        with suppress(ValueError):
            host = as_name(urlsplit(url).hostname)
    action = " ".join(filter(None, (method, _text(attributes, "url.template"))))
    effect = _EFFECTS.get(method, "write")
    # No span has the body, which is most of what tells one write from another.
    arguments = url if effect == "read" else None
    return _call("request", host or "http", action)._replace(effect=effect, arguments=arguments)


def _call(kind: SpanKind, plugin: str, action: str) -> _Work:
    short = as_name(plugin, _LONGEST_PLUGIN)
    return _Work(kind, as_name(f"{short}_{action}"), short)


def _outcome(span: OtelSpan) -> tuple[Status, Error | None]:
    """A server that answers 4xx has not failed, but the request that gets that answer has."""
    attributes = span.attributes
    written = _text(attributes, *_HTTP_STATUSES) or ""
    http = int(written) if written.isascii() and written.isdigit() else 0
    is_refusal = (500 if span.kind == otel.SERVER else 400) <= http < 600
    named = _text(attributes, "error.type")
    if span.status == otel.OK or not (span.status == otel.ERROR or is_refusal or named):
        return "COMPLETED", None
    grpc = attributes.get("rpc.grpc.status_code")
    name = http if is_refusal else _GRPC.get(grpc) if isinstance(grpc, int) else None
    name = name or (None if named == "_OTHER" else named) or span.exception
    if str(name).endswith(("CancelledError", "GraphInterrupt")):  # an engine's own control flow
        return "CANCELLED", None
    return "FAILED", error_named(name, _retry_after_ms(attributes))


def _retry_after_ms(attributes: Attributes) -> float | None:
    header = _first(attributes, *(f"http.response.header.retry{mark}after" for mark in "-_"))
    text = as_name(header[0] if isinstance(header, list) and header else header) or ""
    return float(text) * 1000 if _SECONDS.fullmatch(text) else None
