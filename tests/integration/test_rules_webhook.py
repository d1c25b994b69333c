"""The webhook in real workers. tests/embedded/test_webhook.py runs the same on a file."""

import orjson

from habitus.engine.publishing import Outgoing
from habitus.schemas.times import HOUR
from tests.support.deployment import eventually
from tests.support.receiver import KEY
from tests.support.story import Caused, Events

IBAN = "NO93-8601-1117-947"
GUARD = {"approvers": ["bo", "cy"], "show": ["to", "amount"]}


class Applied(Events):
    """A story that is played through the deployment's publisher, at the present time."""

    def __init__(self, deployment, tenant="default"):
        super().__init__(tenant)
        self.deployment = deployment

    def play(self, event, refusable):
        del event["time"]
        raw = [Outgoing.of(orjson.dumps(event))]
        (outcome,) = self.deployment.connected(lambda session: session.backend.publisher.apply(raw))
        caused = Caused(event, outcome.outputs)
        assert refusable or not caused.of("dead-letter"), caused
        return caused

    def guard(self, **params):
        trigger, shared = {"step_pattern": "bank*"}, {"scope": "tenant", "user_id": "admin"}
        self.rule("g", "require_approval", trigger, "ask", GUARD | params, **shared)

    def pay(self, user, **data):
        data = {"to": {"name": "Zoë", "iban": IBAN}, "amount": 1e-7 + len(self.events), **data}
        return self.started("bank.pay", user_id=user, data=data)


def kept(deployment, column="count(*)"):
    return [value for (value,) in deployment.sql(f"SELECT {column} FROM kept_deliveries")]


def start(deployment, receiver, **more):
    return deployment.start_worker(**receiver.variables(HABITUS_WORKER_ID="only", **more))


def stop(worker):
    worker.terminate()
    worker.wait()


def test_a_receiver_with_the_wrong_secret_for_an_hour_gets_every_open_question(
    deployment, receiver
):
    receiver.key = b"the secret of some other sender"
    worker, story = start(deployment, receiver), Applied(deployment)
    story.guard()
    asked = [story.pay(user) for user in ("ada", "dag", "ada", "eve", "ada", "fay")]
    eventually(lambda: kept(deployment) == [6] and all(kept(deployment, "attempts")))
    story.answer(asked.pop(2), "approve", decided_by="bo")
    erasure = story.send("user-erased", user_id=asked.pop().event["user_id"])
    eventually(lambda: b"user_erased" in b"".join(kept(deployment, "body")))
    stop(worker)

    # As after an hour of attempts. One is due, and the others not within this test.
    deployment.sql(
        f"UPDATE kept_deliveries SET attempts = 65, kept_at = kept_at - {HOUR}, "
        f"due_at = kept_at + {HOUR}, is_aside = true"
    )
    deployment.sql("UPDATE delivery_lines SET due_at = 0")
    deployment.sql("UPDATE kept_deliveries SET due_at = 1 WHERE place = 1")
    start(deployment, receiver)
    eventually(lambda: 66 in kept(deployment, "attempts"))
    assert 60_000 in kept(deployment, "due_at - tried_at")
    assert IBAN.encode() not in b"".join(kept(deployment, "body")) and not receiver.taken

    receiver.key = KEY
    asked.append(story.pay("gil"))  # which shows that it is mended
    eventually(lambda: kept(deployment) == [0], 30)
    questions = [one.one("decision-request") for one in asked]
    bodies = [call.body for call in receiver.taken if b"decision-request" in call.body]
    assert sorted(bodies) == sorted(map(orjson.dumps, questions))
    assert all(call.id == call.output["id"] for call in receiver.calls)
    assert receiver.causes(user_id="ada") == [asked[0].id, asked[3].id]
    assert receiver.causes(user_id="fay") == [erasure.id]
    logs = "".join(process.log.read_text() for process in deployment.processes)
    assert "the webhook failed" in logs and "hush" not in logs and IBAN not in logs


def test_one_users_403_holds_up_nobody_and_retry_after_is_waited_out(deployment, receiver):
    receiver.answer = lambda output: 403 if output["user_id"] == "ada" else 204
    start(deployment, receiver, HABITUS_WEBHOOK_MAX_BACKOFF_SECONDS="0.1")
    story = Applied(deployment)
    story.guard()
    refused = [story.pay("ada").id for _ in range(2)]
    others = [story.pay(user).id for user in ("dag", "eve", "fay", "gil")]
    eventually(lambda: sorted(receiver.causes()) == others)
    eventually(lambda: kept(deployment, "status") == ["403", "403"])

    answers = iter([(429, {"Retry-After": "2"})])
    receiver.answer = lambda output: next(answers, 204)
    eventually(lambda: len(receiver.taken) == 6)
    busy, following = next(
        pair for pair in zip(receiver.calls, receiver.calls[1:], strict=False) if pair[0][0] == 429
    )
    assert following.at - busy.at >= 2
    assert sorted(receiver.causes(user_id="ada")) == refused
