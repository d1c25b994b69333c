import base64
import hashlib
import hmac
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.deployment import eventually
from tests.support.story import Events

KEY = b"a key for this test alone"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = 422 if b"poison" in body else self.server.status
        self.server.calls.append((status, self.headers, body))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.status, server.calls = 503, []
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_messages_outlast_a_receiver_that_is_down_and_a_restart(deployment, receiver):
    settings = {
        "HABITUS_WEBHOOK_URL": f"http://127.0.0.1:{receiver.server_port}/hook?token=hush",
        "HABITUS_WEBHOOK_SECRET": f"whsec_{base64.b64encode(KEY).decode()}",
        "HABITUS_WEBHOOK_MAX_BACKOFF_SECONDS": "0.1",
        "HABITUS_WORKER_ID": "only",
    }
    story = Events()
    story.rule("r", "alert_on_condition", {}, "alert")
    steps = [story.started("poison"), story.started("first"), story.empty("second")]
    first_worker = deployment.start_worker(**settings)
    answered = deployment.command("publish", "-", "--wait", input=story.events).stdout
    assert answered.count('"rule-command"') == 3
    eventually(lambda: len(receiver.calls) >= 5)
    first_worker.terminate()
    first_worker.wait()

    receiver.status = 204
    deployment.start_worker(**settings)
    eventually(lambda: sum(status == 204 for status, _, _ in receiver.calls) >= 3)
    delivered = [json.loads(body) for status, _, body in receiver.calls if status == 204]
    notified = [m["caused_by"] for m in delivered if m["type"] == "notification"]
    assert notified == [steps[1].id, steps[2].id]
    assert [m["request_id"] for m in delivered if "request_id" in m] == [steps[2].id]
    assert sum(status == 422 for status, _, _ in receiver.calls) == 1
    for _, headers, body in receiver.calls:
        signed = f"{json.loads(body)['id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"
    assert "hush" not in "".join(process.log.read_text() for process in deployment.processes)
