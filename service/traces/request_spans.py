"""The spans of requests: HTTP, queries, RPCs and messages, as they are sent and as they are served.

Nothing here is named after its span, whose name may be a whole URL or statement.
"""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from habitus.schemas.steps import StepEffect
from habitus.service.traces import spans as otel
from habitus.service.traces.reported import as_name
from habitus.service.traces.spans import Attributes, OtelSpan
from habitus.service.traces.work import Work, call, first, text

_METHODS = ("http.request.method", "http.method")
_ROUTES = ("http.route", "rpc.method", "celery.task_name")
_HOSTS = ("peer.service", "server.address", "net.peer.name")
_URLS = ("url.full", "http.url", "http.target")
_STATEMENTS = ("db.query.text", "db.statement")
_RPC_SYSTEMS = ("rpc.system.name", "rpc.system")
_MESSAGING = ("messaging.operation.name", "messaging.operation.type", "messaging.operation")
_HTTP_EFFECTS: dict[str, StepEffect] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS", "TRACE", "QUERY"), "read"),
    **dict.fromkeys(("PUT", "DELETE"), "idempotent"),
}
_READS = re.compile(
    "count|describe|exists|explain|fetch|find|get|head|hget|hgetall|hmget|list|lookup|lrange|mget"
    "|ping|poll|read|receive|scan|search|select|show|smembers|ttl"
)
_VERBS = re.compile(
    "alter|begin|call|commit|copy|create|del|delete|drop|eval|exec|expire|hset|incr|insert|lpush"
    "|merge|publish|replace|rollback|rpush|sadd|set|setex|truncate|update|upsert|with|zadd"
    f"|{_READS.pattern}"
)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FIRST_WORD = re.compile(r"(?s)(?:\s|\(|/\*.*?\*/|--[^\n]*\n)*+([A-Za-z]+)")
_READ_OF_A_TEXT = 1000  # characters


def work_of(span: OtelSpan, service: str | None) -> Work | None:
    attributes, method = span.attributes, text(span.attributes, *_METHODS)
    is_routed = method and span.kind != otel.CLIENT and "http.route" in attributes
    if span.kind in (otel.SERVER, otel.CONSUMER) or is_routed:
        route = text(attributes, *_ROUTES)
        parts = filter(None, (service, route and method, route))
        return Work("entry", workflow=as_name(" ".join(parts)))
    statement = first(attributes, *_STATEMENTS)
    if system := text(attributes, "db.system.name", "db.system") or (statement and "db"):
        action = text(attributes, "db.operation.name", "db.operation") or _verb(statement)
        return _request(system, action, "query", statement)
    if system := text(attributes, "rpc.service", *_RPC_SYSTEMS):
        within, _, action = (text(attributes, "rpc.method") or "").rpartition("/")
        return _request(text(attributes, "rpc.service") or within or system, action, "call")
    if system := text(attributes, "messaging.system"):
        destination = text(attributes, "messaging.destination.name", "messaging.destination")
        return _request(system, text(attributes, *_MESSAGING), "send", destination)
    return _http_request(attributes, method.upper()) if method else None


def _verb(statement: object) -> str | None:
    found = isinstance(statement, str) and _FIRST_WORD.match(statement, 0, _READ_OF_A_TEXT)
    return found[1].upper() if found and _VERBS.fullmatch(found[1].lower()) else None


def _request(system: str, action: str | None, usual: str, instance: object = None) -> Work:
    """It is a write unless its verb says otherwise, as that of `findAndModify` does not."""
    verb, *rest = [word.lower() for word in _WORD.findall(action or "")] or [""]
    effect = "read" if _READS.fullmatch(verb) and not {"and", "or"} & set(rest) else "write"
    return call("request", system, action or usual, effect=effect, instance=instance)


def _http_request(attributes: Attributes, method: str) -> Work:
    """A path may hold ids, so only its template names the step."""
    url, host = first(attributes, *_URLS), text(attributes, *_HOSTS)
    if host is None and isinstance(url, str):
        with suppress(ValueError):
            host = as_name(urlsplit(url[:_READ_OF_A_TEXT]).hostname)
    host = host or text(attributes, "http.host") or "http"
    action = " ".join(filter(None, (method, text(attributes, "url.template"))))
    effect = _HTTP_EFFECTS.get(method, "write")
    # No span has the body, so two writes to one URL may still differ.
    known = {"arguments" if effect == "read" else "instance": url}
    return call("request", host, action, effect=effect, **known)
