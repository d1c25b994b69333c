"""Puts approvals to their approvers in Slack, and relays the answers. See docs/webhook.md."""

import base64
import hmac
import json
import time
from os import environ as env
from urllib.parse import parse_qs, quote

import httpx
from fastapi import BackgroundTasks, FastAPI, HTTPException, Request

app = FastAPI(openapi_url=None)
SLACK_IDS = json.loads(env["SLACK_IDS"])  # {"bo": "U024BE7LH"}
PEOPLE = {slack_id: person for person, slack_id in SLACK_IDS.items()}
SECRET = base64.b64decode(env["HABITUS_WEBHOOK_SECRET"].removeprefix("whsec_"), validate=True)
SLACK_SECRET = env["SLACK_SIGNING_SECRET"].encode()
posted = set()  # delivery is at least once


def client(url, token):
    return httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=30)


habitus = client(env["HABITUS_URL"], env["HABITUS_API_KEY"])
slack = client(env.get("SLACK_URL", "https://slack.com/api"), env["SLACK_BOT_TOKEN"])


def check(given, wanted, stamp):
    is_fresh = stamp.isdecimal() and abs(time.time() - float(stamp)) < 300
    if not (is_fresh and hmac.compare_digest(given.encode(), wanted.encode())):
        raise HTTPException(401)


def plain(text):  # never `mrkdwn`, in which a value could pose as a link or a mention
    return {"type": "plain_text", "text": text, "emoji": False}


async def tell(slack_id, text, buttons=()):
    blocks = [{"type": "section", "text": plain(text)}]
    blocks += [{"type": "actions", "elements": buttons}] if buttons else []
    message = {"channel": slack_id, "text": "About an approval", "blocks": blocks}
    reply = await slack.post("/chat.postMessage", json=message)
    if reply.status_code == 429:
        raise HTTPException(429, headers={"Retry-After": reply.headers["retry-after"]})
    return reply.is_success and reply.json()["ok"]


@app.post("/habitus", status_code=204)
async def ask(request: Request):
    body, header = await request.body(), lambda name: request.headers.get(f"webhook-{name}", "")
    digest = hmac.digest(SECRET, f"{header('id')}.{header('timestamp')}.".encode() + body, "sha256")
    check(header("signature"), f"v1,{base64.b64encode(digest).decode()}", header("timestamp"))
    output = json.loads(body)
    asked = output.get("request") or output  # an escalation holds the question, for one person
    if asked.get("kind") != "approval" or output["tenant"] != env.get("HABITUS_TENANT", "default"):
        return
    fields = [("step", asked["step_name"]), ("for", asked["user_id"]), *asked["shown"].items()]
    text = "\n".join(json.dumps(dict([one]), ensure_ascii=False)[1:-1] for one in fields)
    value = json.dumps([asked["user_id"], asked["request_id"]], ensure_ascii=False)
    buttons = [
        {"type": "button", "text": plain(one["label"]), "action_id": one["id"], "value": value}
        for one in asked["options"]
    ]
    if len(text) > 3000 or len(value) > 2000:  # Slack's limits. Nobody should approve half of it.
        text, buttons = "A step with long fields needs your approval. Answer in the console.", []
    people = asked["approvers"] if asked is output else [output["user_id"]]
    for person in people:
        is_due = person in SLACK_IDS and (output["id"], person) not in posted
        if is_due and await tell(SLACK_IDS[person], text, buttons):
            posted.add((output["id"], person))
    if any((output["id"], person) not in posted for person in people):
        raise HTTPException(422)  # so habitus keeps it, shows it and sends it again


@app.post("/slack")
async def clicked(request: Request, afterwards: BackgroundTasks):
    body, stamp = await request.body(), request.headers.get("x-slack-request-timestamp", "")
    digest = hmac.digest(SLACK_SECRET, f"v0:{stamp}:".encode() + body, "sha256")
    check(request.headers.get("x-slack-signature", ""), f"v0={digest.hex()}", stamp)
    click = json.loads(parse_qs(body.decode())["payload"][0])
    if click["type"] == "block_actions" and click["user"]["id"] in PEOPLE:
        afterwards.add_task(relay, click["user"]["id"], click["actions"][0])  # Slack waits for 3 s


async def relay(slack_id, button):
    ids = (quote(one, safe="").replace(".", "%2E") for one in json.loads(button["value"]))
    answer = {"choice": button["action_id"], "decided_by": PEOPLE[slack_id]}
    try:
        said = (await habitus.post("/v1/users/{}/decisions/{}".format(*ids), json=answer)).json()
    except (httpx.HTTPError, ValueError):
        said = {"detail": "habitus did not answer. Click again: an approval counts only once."}
    await tell(slack_id, said.get("message") or said["detail"])
