"""A run asks what comes next, and says what kind of case it is."""

import json
import logging
from decimal import Decimal

import pytest

from habitus.client import Guidance, Habitus, NextStep
from habitus.schemas.errors import Refusal
from habitus.testing import LocalHabitus
from tests.support.following import Following
from tests.support.invoices import AGENT, ASK, LARGE, PAY, READ, SMALL, first, teach


@pytest.fixture(scope="module")
def taught():
    with LocalHabitus("ada") as local:
        teach(local)
        yield local


def read(habitus):
    habitus.step("books", "read")(lambda: None)()


def test_a_run_with_no_role_is_told_what_follows_its_steps_in_its_case(taught):
    with taught.run(agent_id=AGENT) as run:
        assert first(run.guidance()) == READ
        read(taught)
        assert first(run.guidance(SMALL)) == PAY
        given = run.guidance({"amount": Decimal("9000.50")})
        assert first(given) == ASK
        assert [(one.when.field, one.then.step) for one in given.guidance] == [("amount", ASK)]
        assert run.guidance() == given
    assert str(given).startswith(f"Next: {ASK} (")
    assert str(given).endswith(given.guidance[0].text)


async def test_async_code_asks_for_the_run_around_it(taught):
    assert taught.current_run() is None
    async with taught.run(agent_id=AGENT, attributes=LARGE):
        read(taught)
        assert first(await taught.current_run().aguidance()) == ASK


def test_reported_attributes_count_too(taught):
    with taught.run(agent_id=AGENT) as run:
        read(taught)
        run.report(attributes=LARGE)
        assert first(run.guidance()) == ASK


def test_another_workflow_has_nothing_to_say(taught):
    given = taught.run(agent_id="other").guidance()
    assert (bool(given), given.answered, str(given)) == (False, True, "No guidance yet.")


def test_it_sees_a_step_that_was_decided_here_and_is_not_yet_reported(monkeypatch):
    monkeypatch.setattr("habitus.client.connection._LINGER_SECONDS", 60)
    with Following() as habitus:
        teach(habitus, count=12)
        habitus.warm_up()
        with habitus.run(agent_id=AGENT) as run:
            read(habitus)
            assert habitus.health().buffered == 2
            assert first(run.guidance()) == PAY


def test_it_leaves_the_notes_with_their_actor_and_the_roles_memory_unread(habitus):
    work = {"uow_id": "u", "role_id": "buyer"}
    lesson = {"status": "COMPLETED", "insights": [{"key": "tip", "value": 1}]}
    habitus.apply({"type": "uow-completed", **work, "uow_id": "earlier", **lesson})
    habitus.apply({"type": "uow-checked-out", **work, "actor_id": "bot"})
    assert habitus.run("u", role_id="buyer").guidance().answered
    assert habitus.outputs("memory-view")[-1]["memory"] == {}
    note = {"type": "scratch-written", "uow_id": "u", "notes": {"total": 7}}
    habitus.apply(note | {"actor_id": "bot"})
    with pytest.raises(Refusal, match="another actor"):
        habitus.apply(note)


def test_any_other_checkout_still_needs_its_role(habitus):
    with pytest.raises(Refusal, match="role_id: Field required"):
        habitus.apply({"type": "uow-checked-out", "uow_id": "u"})


def in_its_scope(habitus, case):
    return habitus.run(attributes=case)


def described(habitus, case):
    run = habitus.run()
    run.describe(case)
    return run


def asked_in_an_outage(habitus, case):
    run = habitus.run()
    with habitus.away():
        given = run.guidance(case)
    assert given == Guidance() and "no answer" in str(given)
    return run


@pytest.mark.parametrize("begin", [in_its_scope, described, asked_in_an_outage])
def test_attributes_that_are_stated_once_are_learned_from(habitus, begin):
    for kind in ["card", "cash"] * 15:
        with begin(habitus, {"kind": kind}):
            habitus.step("till", kind)(lambda: None)()
    assert len(habitus.events("uow-checked-out")) == 30
    for kind in ("card", "cash"):
        assert first(habitus.run().guidance({"kind": kind})) == f"till_{kind}"


def test_a_run_with_no_attributes_sends_no_checkout(habitus):
    with habitus.run():
        read(habitus)
    assert habitus.events("uow-checked-out") == []


def test_an_attribute_that_is_no_label_is_named_and_left_out(habitus, caplog):
    assert habitus.run().guidance({"lines": [1, 2], "total": 3}).answered
    assert habitus.events("uow-checked-out")[0]["attributes"] == {"total": 3}
    assert "['lines'] left out" in caplog.text
    with pytest.raises(TypeError, match="attributes: must be values by name"):
        habitus.run().guidance("large")


def test_a_steps_name_cannot_add_a_line_or_steer_a_terminal():
    step = NextStep(step="a\n\x1b[2J\u202e", probability=1, support=5, among=5, success_rate=1)
    assert str(Guidance([step])).startswith("Next: a[U+000A][U+001B][2J[U+202E] (100%)")


def test_guidance_that_hangs_is_given_a_rest_and_steps_go_on_asking(server):
    server.fault = "silence"
    with Habitus("ada", api_url=server.url, deadline_seconds=0.2, breaker_failures=2) as habitus:
        assert [habitus.run().guidance() for _ in range(5)] == [Guidance()] * 5
        assert not habitus.health().away
    assert len(server.requests) <= 2


@pytest.mark.parametrize("text", ["<html>", "[]", '{"next": 1}'])
def test_an_answer_that_is_no_view_is_no_guidance(server, text):
    server.fault = 200, "application/json", text
    with Habitus("ada", api_url=server.url, deadline_seconds=30) as habitus:
        assert habitus.run().guidance() == Guidance()


def test_an_older_server_is_named_once(server, caplog):
    problem = {"status": 422, "detail": "role_id: Field required"}
    server.fault = 422, "application/problem+json", json.dumps(problem)
    with Habitus("ada", api_url=server.url, deadline_seconds=30) as habitus:
        run = habitus.run("a/..", role_id="buyer")
        assert [run.guidance(), run.guidance()] == [Guidance()] * 2
    path, body, _ = server.requests[0]
    assert path == "/v1/uows/a%2F%2E%2E/checkout" and "role_id" not in body
    warnings = [one.message for one in caplog.records if one.levelno >= logging.WARNING]
    assert warnings == ["the server is of an earlier version, and gives no guidance"]


def test_on_a_file(tmp_path):
    with Habitus("ada", database=tmp_path / "habitus.db") as habitus:
        for _ in range(5):
            with habitus.run(attributes=SMALL):
                read(habitus)
        assert first(habitus.run().guidance(SMALL)) == READ
