import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from habitus.testing import LocalHabitus

COMMAND = {
    **dict.fromkeys(["id", "tenant", "user_id", "uow_id", "step_id", "reason", "caused_by"], "x"),
    "type": "rule-command",
    "time": "2026-01-01T00:00:00Z",
    "rule_id": None,
    "delay_ms": 0,
    "params": {},
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, body, self.headers))
        if server.fault == "silence":
            server.over.wait(30)
            return
        status, kind, text = server.fault or (202, "application/json", '{"refused": []}')
        if self.path == "/v1/decide" and server.command is not None:
            text = json.dumps(COMMAND | {"event_id": body["id"]} | server.command())
        if server.fault is None and self.path == "/v1/rule-copies":  # as in version 0.1
            status, kind, text = 404, "application/problem+json", '{"detail": "Not Found"}'
        if self.path == "/v1/events" and len(body) > server.most_events:
            status = 429
        elif server.fault is None and self.path == "/v1/events":
            server.accepted += body
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if status == 429:
            self.send_header("Retry-After", server.retry_after)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.requests, own.accepted, own.fault, own.over = [], [], None, threading.Event()
        own.command, own.retry_after, own.most_events = None, "1", 500
        own.url = f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=[0.01]).start()
        yield own
        own.over.set()
        own.shutdown()


@pytest.fixture
def habitus():
    with LocalHabitus("ada") as local:
        yield local
