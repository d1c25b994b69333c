"""A webhook's receiver on the loopback interface, which checks signatures as a real one does."""

import base64
import hashlib
import hmac
import json
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

KEY = b"a key for this test alone"


class Call(NamedTuple):
    status: int
    id: str
    body: bytes
    at: float

    @property
    def output(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    def read_body(self):
        return self.rfile.read(int(self.headers["content-length"]))

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):  # habitus reads no body
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(handler, kind=ThreadingHTTPServer):
    with kind(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Verifying(Handler):
    def do_POST(self):
        body, server, given = self.read_body(), self.server, self.headers
        signed = f"{given['webhook-id']}.{given['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.new(server.key, signed, hashlib.sha256).digest())
        is_genuine = given["webhook-signature"] == f"v1,{signature.decode()}"
        answer = server.answer(json.loads(body)) if is_genuine else server.if_forged
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        server.calls.append(Call(status, given["webhook-id"], body, time.time()))
        self.reply(status, body if status >= 400 else b"", headers)  # as error pages may


class Receiver(ThreadingHTTPServer):
    """`answer` gives an output's status, or a status and headers."""

    request_queue_size = 64

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.key, self.if_forged, self.answer, self.calls = KEY, 400, lambda output: 204, []

    @property
    def taken(self):
        return [call for call in self.calls if call.status == 204]

    def causes(self, **fields):
        """The events behind what it has taken, in the order of arrival."""
        outputs = (call.output for call in self.taken)
        return [one["caused_by"] for one in outputs if fields.items() <= one.items()]

    def variables(self, **more):
        return {
            "HABITUS_WEBHOOK_URL": f"{self.url}/hook?token=hush",
            "HABITUS_WEBHOOK_SECRET": f"whsec_{base64.b64encode(KEY).decode()}",
            **more,
        }


def receiving():
    return serving(_Verifying, Receiver)
