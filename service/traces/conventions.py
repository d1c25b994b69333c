"""What is kept of a span, by OpenTelemetry's semantic conventions."""

import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, get_args

import msgspec

from habitus.schemas.envelope import Label
from habitus.schemas.steps import StepEffect
from habitus.schemas.traces import MOST_ATTRIBUTES, Span
from habitus.service.traces import agent_spans, airflow_spans, request_spans
from habitus.service.traces import spans as otel
from habitus.service.traces.outcomes import outcome_of
from habitus.service.traces.reported import Rejected, Reported, as_name
from habitus.service.traces.spans import Attributes, OtelSpan
from habitus.service.traces.work import Work, first, text

_PEOPLE = (
    *("habitus.user_id", "user.id", "enduser.id", "enduser.pseudo.id", "langfuse.user.id"),
    *("traceloop.association.properties.user_id", "ai.telemetry.metadata.userId"),
)
_OF_THE_CASE = "habitus.attribute."
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
)
_NO_WORK = ("asgi.event.type", "express.type", "koa.type", "mcp.method.name", "logfire.level_num")
_URL = re.compile(r"(?:\w+:/)?(?<![\w.-])/\S*|\?\S+")
_MOST_TOKENS, _LONGEST_LABEL, _READ_OF_A_NAME = 1e12, 100, 500


class _Whose(NamedTuple):
    """What a span may say, or its resource for all of its spans."""

    service: str | None
    person: str | None
    workflow: str | None
    role: str | None
    labels: dict[str, Label]

    def within(self, outer: "_Whose") -> "_Whose":
        both = {**outer.labels, **self.labels}.items()
        return _Whose(
            self.service or outer.service,
            self.person or outer.person,
            self.workflow or outer.workflow,
            self.role or outer.role,
            dict(islice(both, MOST_ATTRIBUTES)) if self.labels else outer.labels,
        )


@dataclass(frozen=True)
class Conventions:
    """Digests are keyed with `key`. The rest are attributes to read before the usual ones."""

    key: bytes
    person: str | None = None
    role: str | None = None
    attributes: tuple[str, ...] = ()

    def add(self, reported: Reported, spans: Iterable[OtelSpan | Rejected]) -> None:
        resource: Attributes = {}
        shared = self._whose(resource)
        for one in spans:
            try:
                if isinstance(one, Rejected):
                    raise one
                one.check()
            except Rejected as fault:
                reported.rejected[str(fault)] += 1
                continue
            if one.attributes.get("logfire.span_type") == "pending_span":  # a copy of its start
                continue
            if one.resource is not resource:
                resource, shared = one.resource, self._whose(one.resource)
            whose = self._whose(one.attributes).within(shared)
            if self.person:
                named = text(one.attributes, self.person) or text(resource, self.person)
                whose = whose._replace(person=named or whose.person)
            span = airflow_spans.corrected(self._span(one, whose), one.attributes)
            reported.spans[one.trace_id.hex(), whose.person].append(span)

    def _whose(self, stated: Attributes) -> _Whose:
        names = chain(self.attributes, (name for name in stated if name.startswith(_OF_THE_CASE)))
        found = ((as_name(n.removeprefix(_OF_THE_CASE)), _label(stated.get(n))) for n in names)
        labels = ((name, value) for name, value in found if name and value is not None)
        return _Whose(
            text(stated, "service.name"),
            text(stated, *_PEOPLE),
            text(stated, "habitus.agent_id"),
            text(stated, self.role or "habitus.role_id", "habitus.role_id"),
            dict(islice(labels, MOST_ATTRIBUTES)),
        )

    def _span(self, one: OtelSpan, whose: _Whose) -> Span:
        work, (status, error) = _work(one, whose.service), outcome_of(one)
        effect: Any = (text(one.attributes, "habitus.effect") or "").lower()
        return Span(
            id=one.span_id.hex(),
            kind=work.kind,
            parent_id=one.parent_id.hex() if any(one.parent_id) else None,
            parent_is_remote=bool(one.flags & otel.REMOTE_PARENT) or work.kind == "entry",
            name=work.name,
            plugin=work.plugin,
            effect=effect if effect in get_args(StepEffect) else work.effect,
            digest=self._digest(work.arguments),
            instance=self._digest(work.instance),
            start=one.start // 1000,
            end=max(one.start, one.end) // 1000,
            status=status,
            error=error,
            tokens=_tokens(one.attributes) if work.kind == "model" else None,
            service=whose.service,
            workflow=whose.workflow or work.workflow,
            role=whose.role or work.role,
            attributes=whose.labels or None,
        )

    def _digest(self, value: Any) -> str | None:
        if value is None:
            return None
        try:
            written = msgspec.json.encode(value, order="sorted")
        except (ValueError, RecursionError):  # as when a limit has cut an emoji in two
            return None
        return hmac.digest(self.key, written, "sha256")[:12].hex()


def _label(value: Any) -> Label:
    if isinstance(value, int | float):
        return value if abs(value) < 2**53 else None
    return as_name(value) if isinstance(value, str) and len(value) <= _LONGEST_LABEL else None


def _tokens(attributes: Attributes) -> float | None:
    counts = (first(attributes, *names) for names in _TOKENS)
    tokens = [n for n in counts if type(n) in (int, float) and 0 <= n <= _MOST_TOKENS]
    return float(sum(tokens)) if tokens else None


def _work(span: OtelSpan, service: str | None) -> Work:
    if known := agent_spans.work_of(span) or request_spans.work_of(span, service):
        return known
    if any(name in span.attributes for name in _NO_WORK):
        return Work("plain")
    return Work("plain", as_name(_URL.sub("", span.name[:_READ_OF_A_NAME])))
