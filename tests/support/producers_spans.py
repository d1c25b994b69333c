"""Spans in the shapes that producers give them, and what habitus makes of them."""

import base64
import gzip
import itertools
import json
import zlib

import cramjam
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from habitus.memory.traces.assembly import assemble_all
from habitus.service.traces import otlp_json, otlp_protobuf
from habitus.service.traces.conventions import Conventions
from habitus.service.traces.reported import Reported
from habitus.service.traces.spans import Allowance

SECRET = "s3cr3t4111"
TRACE, START = "ab" * 16, 1_772_445_600 * 10**9
SERVER, CLIENT, PRODUCER = 2, 3, 4
PACKERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zlib": zlib.compress,
    "zstd": cramjam.zstd.compress,
    "snappy": cramjam.snappy.compress_raw,
    "x-snappy-framed": cramjam.snappy.compress,
    "lz4": cramjam.lz4.compress,
}


def span(name, attributes=None, *children, kind=1, fails=None, message=SECRET, **more):
    """`fails` is the class of its exception, or "" if none was recorded."""
    own = {"name": name, "kind": kind, "attributes": pairs(attributes or {}), **more}
    if fails is not None:
        own["status"] = {"code": 2, "message": message}
    if fails:
        thrown = {"exception.type": fails, "exception.message": message}
        own["events"] = [{"name": "exception", "attributes": pairs(thrown)}]
    return own, children


def pairs(attributes):
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_value, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def http(method, status=200, path="/", fails=None):
    said = {"http.method": method, "http.url": f"https://api.test{path}{SECRET}?q={SECRET}"}
    answer = {} if fails else {"http.status_code": status}
    return span(method, said | answer, kind=CLIENT, fails=fails)


def tool(name, *children, arguments=f'{{"q": "{SECRET}"}}', **more):
    said = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    return span("tool", said | {"gen_ai.tool.call.arguments": arguments}, *children, **more)


def agent(name, *children, **more):
    said = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return span("agent", said, *children, **more)


def flat(root, trace=TRACE):
    """Each runs after the one before it, and within its parent, unless it says when."""
    clock, ids, spans = itertools.count(START, 10**6), itertools.count(1), []

    def add(own, children, parent):
        own = {"spanId": f"{next(ids):016x}", "startTimeUnixNano": str(next(clock))} | own
        for child in children:
            add(*child, own["spanId"])
        placed = {"traceId": trace, "parentSpanId": parent, "endTimeUnixNano": str(next(clock))}
        spans.append(placed | own)

    add(*root, "")
    return spans


def request(spans, **resource):
    stated = {"attributes": pairs({"service.name": "shop"} | resource)}
    return {"resourceSpans": [{"resource": stated, "scopeSpans": [{"spans": spans}]}]}


def as_protobuf(document):
    def with_base64(record):
        ids = {name: bytes.fromhex(record[name]) for name in record if name.endswith("Id")}
        return record | {name: base64.b64encode(raw).decode() for name, raw in ids.items()}

    document = json.loads(json.dumps(document), object_hook=with_base64)
    return ParseDict(document, TracesData()).SerializeToString()


def field(number, content):
    """A delimited field of protobuf's."""
    size, written = len(content), bytearray([number << 3 | 2])
    while size > 127:
        written.append(size & 127 | 128)
        size >>= 7
    return bytes([*written, size]) + content


def read(document):
    reader = otlp_protobuf if isinstance(document, bytes) else otlp_json
    reported = Reported()
    Conventions(b"key").add(reported, reader.read_spans(document, Allowance()))
    return reported


def run_of(root):
    """Both encodings give it, and none of its spans keeps the secret."""
    document = request(flat(root))
    reported = read(document)
    assert reported == read(as_protobuf(document))
    assert not reported.rejected
    assert SECRET not in repr(reported)
    [(_, run)] = assemble_all(reported.events("default", 1 << 20))
    return run
