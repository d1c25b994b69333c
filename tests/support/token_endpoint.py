"""An OAuth token endpoint, whose unsigned JWTs the broker of `secure_kafka` takes."""

import base64
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

import orjson

CLIENT, CLIENT_SECRET, SCOPE = "habitus", "client+secret%41", "kafka"


def jwt(seconds=600, scope=SCOPE):
    now = time.time()
    parts = {"alg": "none"}, {"sub": CLIENT, "scope": scope, "iat": now - 60, "exp": now + seconds}
    texts = (base64.urlsafe_b64encode(orjson.dumps(part)).decode().rstrip("=") for part in parts)
    return "{}.{}.".format(*texts)


def as_msk_signs():
    return jwt(), int(time.time() + 600) * 1000


async def in_a_coroutine():
    return jwt()


def failing():
    raise RuntimeError(CLIENT_SECRET)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        login = base64.b64decode(self.headers["authorization"].removeprefix("Basic ")).decode()
        (scope,) = form.get("scope", [SCOPE])
        server.requests += 1
        if server.is_down:
            status, answer = 503, {}
        elif self.path not in ("/token", "/undecoding"):
            status, answer = 404, {"error": login}
        elif (
            unquote_plus(login) if self.path == "/token" else login
        ) != f"{CLIENT}:{CLIENT_SECRET}":
            status, answer = 401, {"error": "invalid_client", "error_description": login}
        elif form["grant_type"] != ["client_credentials"] or scope == "unknown":
            status, answer = 400, {"error": "invalid_scope"}
        else:
            server.issued.append(token := jwt(server.seconds, scope))
            status, answer = 200, {"access_token": token, "expires_in": server.seconds}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(orjson.dumps(answer))

    def log_message(self, *arguments):
        pass


@contextmanager
def token_endpoint(certificate=None):
    """Set its `seconds` and `is_down`, and read what it has `issued`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if certificate is not None:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        server.seconds, server.is_down, server.requests, server.issued = 600, False, 0, []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
