"""OTLP's own answers, in the encoding of the request."""

from typing import Any

import orjson
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from starlette.requests import Request
from starlette.responses import Response

PATH, PROTOBUF, JSON = "/v1/traces", "application/x-protobuf", "application/json"
_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    429: code_pb2.RESOURCE_EXHAUSTED,
    500: code_pb2.INTERNAL,
    503: code_pb2.UNAVAILABLE,
}


def media_type(request: Request) -> str:
    named = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return PROTOBUF if named == "application/protobuf" else named


def answer(request: Request, message: Message, status: int = 200, **headers: Any) -> Response:
    if media_type(request) == PROTOBUF:
        return Response(message.SerializeToString(), status, headers, PROTOBUF)
    return Response(orjson.dumps(MessageToDict(message)), status, headers, JSON)


def in_its_protocol(request: Request, problem: Response) -> Response:
    """An export is refused with a `Status`, and any other request with the problem itself."""
    if (request.method, request.scope["path"]) != ("POST", PATH):
        return problem
    code = _CODES.get(problem.status_code, code_pb2.INVALID_ARGUMENT)
    status = Status(code=code, message=orjson.loads(problem.body)["detail"])
    headers = {n: v for n, v in problem.headers.items() if not n.startswith("content-")}
    return answer(request, status, problem.status_code, **headers)
