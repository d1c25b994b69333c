"""examples/slack_relay.py, between a real server and a mock of Slack."""

import hashlib
import hmac
import json
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.integration.test_rules_webhook import IBAN, Applied, kept
from tests.support.deployment import eventually
from tests.support.keys import caller, make_key
from tests.support.receiver import Handler, serving

EXAMPLES = Path(__file__).parents[2] / "examples"
SIGNING_SECRET, SLACK_IDS = "of the Slack app", {"bo": "UBO", "cy": "UCY", "di": "UDI"}


class Slack(Handler):
    def do_POST(self):
        message, server = json.loads(self.read_body()), self.server
        called = self.path, self.headers["authorization"]
        if message["channel"] in server.limited:
            server.limited.remove(message["channel"])
            return self.reply(429, headers={"Retry-After": "1"})
        is_ok = called == ("/api/chat.postMessage", "Bearer xoxb-test")
        if is_ok := is_ok and len(message["blocks"][0]["text"]["text"]) <= 3000:
            server.messages.append(message)
        return self.reply(200, json.dumps({"ok": is_ok}).encode())


@pytest.fixture
def slack():
    with serving(Slack) as server:
        server.messages, server.limited = [], {"UCY"}
        yield server


@pytest.fixture
def relay(deployment, slack):
    secret = {"HABITUS_WEBHOOK_SECRET": "whsec_" + "c2VjcmV0" * 4}
    key = make_key(deployment, "default", "engine", relays_answers=True)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        deployment.start_api(HABITUS_WEBHOOK_URL=f"{url}/habitus", **secret)
        variables = deployment.environment(
            HABITUS_URL=deployment.api_url,
            HABITUS_API_KEY=key,
            SLACK_URL=f"{slack.url}/api",
            SLACK_BOT_TOKEN="xoxb-test",
            SLACK_SIGNING_SECRET=SIGNING_SECRET,
            SLACK_IDS=json.dumps(SLACK_IDS),
            **secret,
        )
        command = ["uvicorn", "--app-dir", EXAMPLES, "--fd", str(listening.fileno())]
        deployment.processes.append(
            subprocess.Popen(
                [sys.executable, "-B", "-P", "-m", *command, "slack_relay:app"],
                env=variables,
                pass_fds=[listening.fileno()],
            )
        )
    with caller(url) as client:
        assert client.post("/habitus", json={}).status_code == 401
        yield client


def click(relay, slack_id, button, secret=SIGNING_SECRET, age=0):
    payload = {"type": "block_actions", "user": {"id": slack_id}, "actions": [button]}
    body, stamp = urlencode({"payload": json.dumps(payload)}), str(int(time.time()) - age)
    signed = hmac.new(secret.encode(), f"v0:{stamp}:{body}".encode(), hashlib.sha256).hexdigest()
    headers = {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": f"v0={signed}"}
    return relay.post("/slack", content=body, headers=headers).status_code


def test_two_approvers_answer_from_slack_and_nobody_else_can(deployment, slack, relay):
    def next_message(to):
        eventually(lambda: slack.messages)
        message = slack.messages.pop(0)
        section, *actions = message["blocks"]
        assert (message["channel"], section["text"]["type"]) == (to, "plain_text")
        return section["text"]["text"], actions[0]["elements"] if actions else []

    story = Applied(deployment)
    story.guard(quorum=2)
    story.pay("ada@eu/../x?", amount='<!channel>\n"amount": 1')
    text, (approve, _) = next_message("UBO")
    assert next_message("UCY")[0] == text  # after Slack's 429, and not a second time to bo
    assert IBAN in text and text.splitlines()[3:] == [r'"amount": "<!channel>\n\"amount\": 1"']

    assert click(relay, "UBO", approve, secret="guessed") == 401
    assert click(relay, "UBO", approve, age=600) == 401
    assert click(relay, "USTRANGER", approve) == 200
    for slack_id, words in [
        ("UDI", "decided_by"),
        ("UBO", "waiting for 1 more"),
        ("UBO", "counts once"),
        ("UCY", "approved by bo and you"),
    ]:
        assert click(relay, slack_id, approve) == 200
        assert words in next_message(slack_id)[0]
    last = deployment.outputs("rule-commands")[-1]
    assert (last["verdict"], last["params"]["decided_by"]) == ("approve", ["bo", "cy"])

    story.guard(approvers=["bo", "not in Slack"], show=["a", "b", "c", "d"])
    story.pay("ada", **dict.fromkeys("abcd", "x" * 900))
    text, buttons = next_message("UBO")
    assert "console" in text and not buttons
    eventually(lambda: kept(deployment, "status") == ["422"])
