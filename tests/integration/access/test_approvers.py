"""What an approver's key may do and see, and the record. They run on a file too."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.approvers import APPROVERS, Office

UNSHOWN = "unshown"  # in the run's id, and in a field that the guard does not show


@pytest.fixture
def office(acme):
    return Office(acme)


def test_each_answer_is_told_what_became_of_it(office):
    held = office.step()
    told = [office.answer(name, held, comment=f"by {name}").json() for name in ("bo", "bo", "cy")]
    assert [(x["result"], x["still_needed"]) for x in told] == [
        ("counted", 1),
        ("repeated", 1),
        ("approved", 0),
    ]
    assert "waiting for 1 more approval." in told[0]["message"]
    assert "not kept" not in told[1]["message"]  # it is the comment on record
    assert [x["comment"] for x in told[2]["approval"]["answers"]] == ["by bo", "by cy"]
    late = office.answer("di@example.com", held, "reject")
    assert (late.status_code, late.json()["reason"]) == (404, "unknown_request")
    assert "was approved by bo and cy at 2" in late.json()["detail"]

    held = office.step(uow_id="second")
    assert office.answer("bo", held, "maybe").status_code == 422
    assert office.answer("cy", held, "reject").json()["result"] == "rejected"
    assert "was rejected by cy" in office.answer("bo", held).json()["detail"]
    assert "was rejected by you" in office.answer("cy", held).json()["detail"]


def test_an_approver_gets_nothing_else_of_the_runs_user(office):
    bo, cy, held = office.key_of("bo"), office.key_of("cy"), office.step()
    (waiting,) = bo.get("/v1/users/bo/inbox").json()["items"]
    assert (waiting["user_id"], waiting["shown"]) == ("ada", {"amount": 5000, "payee": "Acme"})
    answer = office.event("decision-made", request_id=held["event_id"], choice="approve")
    seen = [
        bo.get("/v1/users/bo/inbox"),
        bo.post("/v1/events?wait=true", json=answer | {"choice": "continue"}),
        office.answer(bo, held),
        cy.post("/v1/events?wait=true", json=answer),
        office.answer(bo, held),
        *(bo.get(f"/v1/users/bo/approvals{end}") for end in ("", "/export", "/export?format=json")),
    ]
    assert [x["reason"] for x in seen[1].json()["outputs"]] == ["invalid_event"]
    assert seen[3].json() == {"outputs": []}
    assert office.second_command(held, wait=10)["verdict"] == "approve"
    assert all("bank_pay" in one.text for one in seen[-3:])
    assert not [one.request for one in seen if UNSHOWN in one.text]
    assert bo.get("/v1/users/bo/approvals", params={"text": UNSHOWN}).json()["items"] == []
    own = office.key_of("ada").get("/v1/users/ada/approvals", params={"text": UNSHOWN})
    assert [x["uow_id"] for x in own.json()["items"]] == ["unshown-run"]
    for path in ("users/ada/decisions", "users/ada/approvals", "users/cy/inbox", "approvals"):
        assert bo.get(f"/v1/{path}").status_code == 403, path


def test_an_approvers_answer_carries_nothing_of_the_runs_user(office):
    bo, held = office.key_of("bo"), office.step()
    answer = office.event("decision-made", request_id=held["event_id"], choice="approve")
    for name, value in {
        "remember": "yes",
        "When": {"field": "amount", "operator": ">", "value": 0},
        "step_pattern": "*",
        "field": "mails",
        "step": {"id": "a"},
        "actor_id": "bo",
        "role_id": "buyer",
        "uow_id": "other",
        "context": {"a": 1},
    }.items():
        refused = bo.post("/v1/events", json=answer | {name: value})
        assert refused.status_code == 403 and name.lower() in refused.json()["detail"]
    unasked = office.event("decision-made", choice="skip", step={"id": "a"}, field="mails")
    assert bo.post("/v1/events", json=unasked).status_code == 403

    # Its id is that of ada's next event, and then that of her last.
    chosen = answer | {"id": "next", "time": "2001-01-01T00:00:00Z"}
    assert bo.post("/v1/events?wait=true", json=chosen).is_success
    assert office.step(amount=1, id="next", uow_id="small")["verdict"] == "proceed"
    assert bo.post(
        "/v1/events?wait=true", json=chosen | {"choice": "reject"}
    ).is_success  # a repeat
    office.key_of("cy").post("/v1/events?wait=true", json=chosen)
    (record,) = office.record()
    assert record["outcome"] == "approved"
    assert min(x["time"] for x in record["answers"]) >= record["asked_at"]


def test_a_stranger_cannot_tell_a_question_from_none(office):
    eve, closed, waiting = office.key_of("eve"), office.step(uow_id="closed"), office.step()
    office.approve(closed)
    own = office.step(amount=1, uow_id="empty", expects=["mails"])
    refusals = set()
    for user_id, request_id in (
        *(("ada", held["event_id"]) for held in (closed, waiting, own)),
        ("ada", "none"),
        ("nobody", "none"),
    ):
        held = {"user_id": user_id, "params": {"request_id": request_id}}
        event = office.event("decision-made", user_id=user_id, request_id=request_id, choice="x")
        answers = [office.answer(eve, held), office.answer(eve, held, remember=True)]
        answers += [eve.post(path, json=event) for path in ("/v1/events", "/v1/decide")]
        refusals |= {(one.status_code, one.text) for one in answers}
    assert [status for status, _ in refusals] == [403]
    assert office.answer("bo", own, "skip").status_code == 403
    assert office.admin.get("/v1/dead-letters").json()["items"] == []
    for path in ("inbox", "approvals"):
        assert eve.get(f"/v1/users/eve/{path}").json()["items"] == []


def test_only_a_relay_names_another_and_the_trail_has_both(office):
    held = office.step()
    assert office.engine.get("/v1/users/bo/inbox").status_code == 403
    assert len(office.relay.get("/v1/users/bo/inbox").json()["items"]) == 1
    assert office.relay.get("/v1/users/bo/approvals").status_code == 403
    numbers = office.event("decision-made", user_id=1.5, decided_by=2.5, request_id="r", choice="x")
    assert office.engine.post("/v1/events", json=numbers).status_code == 403
    office.answer("bo", held)
    assert office.answer(office.relay, held, decided_by="cy").json()["result"] == "approved"
    marked = office.step(amount=1, uow_id="own", step={"id": "a", "type": "human_approval"})
    assert office.answer(office.engine, marked).json()["outputs"][0]["verdict"] == "approve"

    callers = office.key_of("bo"), office.relay, office.engine
    bo, relay, engine = (f"key:{one.headers['authorization'].split('_')[1]}" for one in callers)
    assert office.tenant.trail("actor", "user_id", "decided_by", action="decision-made") == [
        (bo, "ada", "bo"),
        (relay, "ada", "cy"),
        (engine, "ada", "ada"),
    ]


def test_the_record_says_how_each_answer_came_whatever_its_sender_says(acme):
    office = Office(
        acme, approvers=["bo", "cy", "di", "ada", "fay", "gus"], quorum=6, allow_self=True
    )
    held = office.step()

    def answer(**fields):
        return office.event(
            "decision-made", request_id=held["event_id"], choice="approve", **fields
        )

    for http, event in (
        (office.key_of("bo"), answer(relayed_by="admin")),
        (office.key_of("ada"), answer(relayed_by="admin")),
        (office.relay, answer(decided_by="cy", Relayed_By="admin")),
        (office.admin, answer(decided_by="di", relayed_by=None)),
    ):
        http.post("/v1/events?wait=true", json=event).raise_for_status()
    office.answer(office.relay, held, decided_by="fay")
    office.answer(office.relay, held, decided_by="gsu")
    (letter,) = office.admin.get("/v1/dead-letters").json()["items"]
    mended = {"event": answer(decided_by="gus", relayed_by="engine")}
    office.admin.post(f"/v1/dead-letters/{letter['id']}/resend", json=mended).raise_for_status()
    relays = [None, None, "engine", "admin", "engine", "admin"]
    assert [one["relayed_by"] for one in office.record()[0]["answers"]] == relays
    office.complete(held)
    text = office.admin.get("/v1/approvals/export").content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text))
    assert (json.loads(row["relayed_by"]), row["step_ended"]) == (relays, "completed")


def test_a_denied_answer_is_on_the_trail_until_its_people_are_erased(office):
    def denied():
        rows = office.tenant.trail("outcome", "user_id", "target", "decided_by")
        return [row[1:] for row in rows if row[0] == "denied"]

    held = office.step()
    claim = office.event("decision-made", request_id=held["event_id"], choice="approve")
    office.answer("eve", held)
    office.engine.post("/v1/events", json=[claim | {"decided_by": "cy"}, claim])
    target = f"request_id={held['event_id']} choice=approve"
    assert denied() == [("ada", target, "eve"), ("ada", target, "cy")]
    for name in ("eve", "ada"):
        office.admin.delete(f"/v1/users/{name}").raise_for_status()
    assert denied() == [(None, "(erased)", None), (None, "(erased)", "cy")]


def test_an_erased_approver_comes_back_nowhere(acme):
    erased = "zebrafish"
    office = Office(acme, approvers=[erased, "cy"])
    held, admin = office.step(), office.admin
    office.answer(office.relay, held, "maybe", decided_by=erased)
    bad_guard = {"rule_type": "require_approval", "action": {"params": {"approvers": [erased]}}}
    admin.post("/v1/events?wait=true", json=office.event("rule-saved", rule=bad_guard))
    for name in (erased, "cy"):
        office.answer(name, held)
    paths = ["/v1/commands", "/v1/audit", "/v1/approvals", "/v1/dead-letters"]
    paths += [f"/v1/users/ada/commands?uow_id=unshown-run&event_id={held['event_id']}&wait=5"]
    assert [path for path in reversed(paths) if erased not in admin.get(path).text] == []
    assert len(admin.get("/v1/dead-letters").json()["items"]) == 2

    assert admin.delete(f"/v1/users/{erased}").is_success
    paths += [f"/v1/users/ada/explain/{held['event_id']}", "/console/audit"]
    shown = {path: admin.get(path) for path in paths}
    assert [path for path, one in shown.items() if erased in one.text or one.is_error] == []
    assert office.second_command(held)["params"] == {"decided_by": ["cy"]}
    assert [x["verdict"] for x in shown["/v1/commands"].json()["items"]] == ["approve", "wait"]
    assert acme.trail("decided_by", action="decision-made") == [(None,), (None,), ("cy",)]

    assert admin.delete("/v1/users/ada").is_success
    assert acme.trail("user_id", "decided_by", action="decision-made")[-1] == (None, "cy")


def test_an_answer_after_its_time_is_late_even_before_a_tick(office):
    held = office.step(time="2026-03-01T10:00:00Z")
    for name in ("bo", "cy"):
        late = office.answer(name, held)
        assert late.status_code == 404 and "it timed out at" in late.json()["detail"]
    assert office.second_command(held, wait=10)["verdict"] == "stop"


def test_the_record_is_searched_and_exported(office):
    days = [(datetime.now(UTC) - timedelta(days=ago)).isoformat() for ago in (3, 2, 1)]
    formula = '=HYPERLINK("x"),\n"Straße"'
    first, second, third = (
        office.step(user_id=name, time=day)
        for day, name in zip(days, ["ada", "-eve", "bo"], strict=True)
    )
    office.approve(first)
    office.answer("bo", second, "reject", comment=formula)

    def found(**query):
        return [record["user_id"] for record in office.record(**query)]

    assert found() == found(rule_id="four-eyes") == found(person="cy") == ["bo", "-eve", "ada"]
    assert found(person="bo") == ["-eve", "ada"]  # nobody is asked about their own step
    assert found(user_id="ada") == found(outcome="approved") == found(until=days[1]) == ["ada"]
    assert found(text="STRASSE") == found(outcome="rejected") == ["-eve"]
    assert found(text="ADA") == ["ada"] and found(text='link("X"),\n') == ["-eve"]
    assert found(outcome="open") == found(since=days[2]) == [third["user_id"]]
    assert found(limit=1, offset=1) == found(limit=1, before=office.record()[0]["id"]) == ["-eve"]
    assert found(person="BO") == found(until=days[1][:10]) == ["-eve", "ada"]
    assert found(person="Bo", text="strasse") == ["-eve"]
    assert office.key_of("Cy").get("/v1/users/Cy/approvals?person=cy").json()["items"] == []
    assert found(rule_id="bo") == found(person="four-eyes") == []
    for query in ("outcome=maybe", "until=soon", "limit=0"):
        refused = office.admin.get(f"/v1/approvals?{query}")
        assert refused.status_code == 422 and query.split("=")[0] in refused.json()["detail"]
    for query, whose in (("", ["bo", "-eve", "ada"]), ("?own=true", ["bo"])):
        own = office.key_of("bo").get(f"/v1/users/bo/approvals{query}").json()["items"]
        assert [(x["user_id"], "uow_id" in x) for x in own] == [(n, n == "bo") for n in whose]

    assert office.admin.get("/v1/approvals/export?format=json").json() == office.record()
    assert office.admin.get("/v1/approvals/export?format=json&person=nobody").json() == []
    text = office.admin.get("/v1/approvals/export").content.decode("utf-8-sig")
    _, rejected, approved = csv.DictReader(io.StringIO(text))
    assert (rejected["user_id"], rejected["rejected_by"]) == ("'-eve", "bo")
    assert json.loads(rejected["answers"])[0]["comment"] == formula
    assert (approved["rule_id"], approved["rule_version"]) == ("four-eyes", "1")
    assert [json.loads(approved[n]) for n in ("approvers", "approved_by")] == [
        APPROVERS,
        ["bo", "cy"],
    ]


def test_the_commands_list_answer_and_export(office, command):
    def run(*arguments, status=0):
        tenant = office.tenant
        printed = command(tenant.deployment, *arguments, "--tenant", tenant.name, status=status)
        return printed.err if status else printed.out

    held = office.step(data={"amount": "5\u200d000\u202e"})
    request = held["event_id"]
    answer = ("decisions", "answer", request, "approve", "--as")
    assert "--as: bo, cy or di@example.com may answer" in run(*answer[:-1], status=2)
    assert "waiting for 1 more" in run(*answer, "bo", "--comment", "fine\x1b[2J\u202e")
    assert "This comment was not kept." in run(*answer, "bo", "--comment", "again")
    for listing in (run("decisions"), run("decisions", "inbox", "cy")):
        assert "Guard: four-eyes v1; amount is no number, so the guard asks." in listing
        assert 'amount = "5<U+200D>000<U+202E>"\n    payee is absent\n' in listing
        assert 'bo: approve (relayed by an admin) "fine\ufffd[2J<U+202E>"' in listing
        assert "Needs 2 of bo, cy, di@example.com; 7 d left." in listing
    assert run("decisions", "inbox", "eve") == ""
    assert "not among those" in run(*answer, "eve", status=2)
    assert "Step pay of unshown-run: approve" in run(*answer, "cy")
    assert "approved by bo and cy" in run(*answer, "di@example.com", status=2)

    office.admin.patch("/v1/rules/four-eyes", json={"name": "Large"}).raise_for_status()
    office.complete(held)
    office.answer("bo", office.step(uow_id="next"), "reject")
    listing = run("approvals", "--person", "cy", "--since", "1h")
    assert "so the guard asks  approved  completed  2 of bo" in listing
    assert "Large (four-eyes v2)" in listing
    assert run("approvals", "--outcome", "open") == ""
    for form in (("--json",), ("--export", "json")):
        assert json.loads(run("approvals", *form)) == office.record()
    exported = office.admin.get("/v1/approvals/export").content.decode()
    assert run("approvals", "--export", "csv").splitlines() == exported.splitlines()

    create = ("keys", "create", "--relays-answers", "--scope")
    assert "only for the scope engine" in run(*create, "admin", status=2)
    assert json.loads(run(*create, "engine", "--json"))["relays_answers"] is True
    assert run("keys", "list").count("engine +relays") == 1
