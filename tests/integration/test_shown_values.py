"""What approvers are shown is kept while their question is open, and after it in the log alone."""

from habitus.engine.topics import Topics
from tests.integration.test_rules_privacy import CANARY, postgres_text, redis_text
from tests.support.deployment import Live, eventually
from tests.support.rules import on_step

ENDINGS = ("approved", "rejected", "withdrawn", "abandoned", "timed_out")


def marks_in(text):
    """The endings whose payee it holds. Postgres prints bytes as hex."""
    marks = {ending: f"zq7shown{ending}" for ending in ENDINGS}
    return {ending for ending, m in marks.items() if m in text or m.encode().hex() in text}


def ask_in_every_way(story):
    """Under two guards, so that the second's values wait with the step while the first asks."""
    escalating = {"escalate_to": ["di"], "escalate_after_seconds": 60, "timeout_seconds": 600}
    for rule_id, priority, params in (
        ("first", 200, {"approvers": ["bo"], "show": ["payee"], **escalating}),
        ("second", 100, {"approvers": ["cy"], "show": ["payee", "amount"]}),
    ):
        fields = {"scope": "tenant", "enforced": True, "name": CANARY, "priority": priority}
        story.rule(rule_id, "require_approval", on_step("pay"), "ask", params, **fields)
    return {
        ending: story.started(
            "pay", uow_id=ending, data={"payee": f"zq7shown{ending}", "amount": 9}
        )
        for ending in ENDINGS
    }


def close_each(story, asked):
    """Yields each ending once it has come about."""
    following = story.answer(asked["approved"], "approve", decided_by="bo").one("decision-request")
    last = story.answer(
        asked["approved"], "approve", decided_by="cy", request_id=following["request_id"]
    )
    assert last.released == {asked["approved"].id: "approve"}
    yield "approved"
    assert story.answer(asked["rejected"], "reject", decided_by="bo").released
    yield "rejected"
    story.end("withdrawn", "FAILED")
    yield "withdrawn"
    story.step("step-abandoned", "pay", uow_id="abandoned")
    yield "abandoned"
    story.later(seconds=100)
    assert story.tick().one("notification", kind="approval_escalated")
    story.later(seconds=600)
    assert story.tick().released == {asked["timed_out"].id: "stop"}
    yield "timed_out"


def test_a_closed_questions_values_are_in_no_table_key_or_log_line(deployment):
    worker = deployment.start_worker(wait=False, HABITUS_LOG_LEVEL="debug")
    deployment.start_api(HABITUS_LOG_LEVEL="debug")
    eventually(worker.is_ready)
    with Live(deployment, "acme") as live:
        asked, still_open = ask_in_every_way(live), set(ENDINGS)
        assert marks_in(live.http.get("/v1/users/bo/inbox").text) == still_open
        assert marks_in(postgres_text(deployment)) == still_open
        live.started({"no id": 1}, data={"payee": "zq7shownrejected"}, refusable=True)
        for ending in close_each(live, asked):
            still_open.remove(ending)  # the outbox may hold a question until Kafka has it
            eventually(lambda: marks_in(postgres_text(deployment)) == still_open, 10)
        record = live.http.get("/v1/approvals/export").text

    eventually(lambda: CANARY in redis_text(deployment))
    logs = "".join(process.log.read_text() for process in deployment.processes)
    assert logs and "timed_out" in record
    assert marks_in(redis_text(deployment) + logs + record) == set()

    topics = Topics("")
    holding = {
        name
        for name in (*topics.consumed, *topics.outputs, topics.receipts, topics.merges)
        if marks_in(text_of(deployment, name))
    }
    assert holding == {
        "step-started",
        "decision-requests",
        "notifications",
        "receipts",
        "dead-letters",
    }


def text_of(deployment, name):
    async def read(session):
        records = session.backend.log.read_since([deployment.topic(name)], 0)
        return repr([record.value async for record in records])

    return deployment.connected(read)
