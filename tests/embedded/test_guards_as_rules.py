"""Guards in a folder, over HTTP and in the console's form, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from habitus.cli.main import run
from habitus.memory.rules.validate import build_rule
from habitus.memory.rules.weakening import of_a_guard
from habitus.schemas.errors import Refusal
from tests.embedded.test_rules_from_git import team  # noqa: F401
from tests.embedded.test_shared_rules_console import acme, browser, visit  # noqa: F401
from tests.support.guard_rules import TENANT, guard
from tests.support.keys import signed_in
from tests.support.rules import on_step, where, written

PEOPLE = ["bo@example.com", "cy@example.com"]
TERMS = {"approvers": PEOPLE, "quorum": 2, "show": ["amount"]}
STRICT = guard(**TERMS) | {"enforced": True}


def terms(**params):
    return {"action": {"type": "ask", "params": TERMS | params}}


def amount(*test):
    return {"trigger_condition": on_step("pay", data_pattern=where("amount", *test))}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"status": "shadow"}, "no longer asks"),
        ({"enforced": False}, "no longer enforced"),
        ({"priority": 50}, "from priority 51"),
        ({"agent_id": "one"}, "fewer starts"),
        ({"expires_at": "2090-01-01T00:00:00Z"}, "expires at 2090"),
        (amount(">", 2000), "fewer starts"),
        (amount("<", 2000), "fewer starts"),
        (terms(quorum=1), "falls from 2 to 1"),
        (terms(allow_self=True), "step of their own"),
        (terms(approvers=[*PEOPLE, "di"]), "di may now approve"),
        (terms(approvers=None, quorum=1), "the run's own user answers"),
        (terms(escalate_to=["di"], escalate_after_seconds=1), "di may now approve once"),
        (terms(show=[]), "no longer shows amount"),
        (amount(">", 500), None),
        (amount(">=", 1000), None),
        ({"trigger_condition": on_step("pa*"), "name": "All", "priority": 200}, None),
        (terms(show=["amount", "payee"], timeout_seconds=60), None),
    ],
)
def test_what_weakens_a_guard(change, words):
    found = of_a_guard(build_rule(STRICT, ""), build_rule(STRICT | change, ""))
    assert words in "; ".join(found) if words else found == []


def test_a_plan_is_plain_about_a_guard_that_is_weakened_removed_or_restored(team):  # noqa: F811
    team.write(STRICT, guard("h", approvers=["di"]))
    team.started("pay", data={"amount": 5000})
    assert "The guard g would have asked 1 question in under a day" in team.rules(
        "plan", team.folder
    )
    team.apply()
    assert f"ask 2 of {PEOPLE[0]}, {PEOPLE[1]}" in team.rules("list")
    exported = team.rules("export", "--scope", "tenant")
    (team.folder / "rules.yaml").write_text(exported)
    assert team.plan()["changes"] == []
    team.send("user-erased", user_id="di")
    assert "erasure  active" in (history := team.rules("history", "h")) and " di " not in history
    assert "# updated by an erasure" in team.rules("plan", team.folder)
    team.write(STRICT | terms(quorum=1))
    plan = team.rules("plan", team.folder, "--prune")
    assert "! weakens a guard: its quorum falls from 2 to 1" in plan
    assert "! removes a guard: it is deleted" in plan
    assert "Guards that are weakened or removed:\n  tenant/g\n  tenant/h\n" in plan


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("quorum: 3", "action.params.quorum: is 3, and only 2 may answer"),
        ("show: [di@example.com]", "action.params.show.0: holds an e-mail address"),
        ("escalate_to: [di@example.com]", "action.params.escalate_to: escalate_to and"),
        ("aprovers: [di]", "did you mean approvers?"),
    ],
)
def test_a_fault_points_at_its_line(team, line, fault):  # noqa: F811
    team.write(TENANT | guard(approvers=PEOPLE))
    file = team.folder / "rules.yaml"
    file.write_text(text := f"{file.read_text()}      {line}\n")
    found = team.rules("check", team.folder, status=2)
    assert f"line {text.count(chr(10))}: " in found and fault in found


@pytest.mark.parametrize(
    ("name", "entry", "cause"),
    [
        ("approvers", "bo@example.org, cy@example.org", "more than one @"),
        ("approvers", "bo@example.org cy@example.org", "more than one @"),
        ("approvers", "Bo <bo@example.org>", "< or >"),
        ("approvers", "Bo <bo>", "< or >"),
        ("escalate_to", "cy; bo@example.org", "a comma or semicolon beside an @"),
        ("show", "amount, payee", "a comma or semicolon"),
    ],
)
def test_a_mistyped_entry_is_refused_unless_it_is_stored_already(name, entry, cause):
    plain = {"approvers": ["Bo Li", "Li, Cy"], "escalate_to": ["di"], "escalate_after_seconds": 1}
    before, params = build_rule(guard(**plain), ""), plain | {name: ["ed", entry]}
    with pytest.raises(Refusal, match=f"params.{name}: entry 2 has {cause}"):
        build_rule(guard(**params), "", before)
    before.params = params
    assert build_rule(guard(**params, quorum=2), "", before).params[name] == ["ed", entry]


def test_the_commands_say_what_fits_a_guard(team, capfd):  # noqa: F811
    team.write(STRICT)
    team.apply()
    for shown in (team.rules("show", "g"), team.rules("impact", "g")):
        assert "applied" in shown and not re.search("score|saved|auto_disable", shown)
    refused = team.rules("edit", "g", "approvers=a,b", status=2)
    assert """'action.params.approvers=["a","b"]'""" in refused
    value = "trigger_condition.data_pattern.value=1,200.00"
    assert "did you mean 1200?" in team.rules("edit", "g", value, status=2)

    team.write(guard(approvers=["Bo", "cy", "di"]))
    for user in ("bo", "cy", "Cy"):
        create = ["keys", "create", "--scope", "user", "--user", user]
        assert run([*create, "--database", str(team.file.path)]) == 0
    capfd.readouterr()
    plan = team.rules("plan", team.folder)
    assert set(re.findall(r"! (\w+) has no key, and (\w+) has one", plan)) == {("Bo", "bo")}


def start(tenant, user, event_id="e", **more):
    event = {"id": event_id, "type": "step-started", "user_id": user, "uow_id": "u"}
    event |= {"step": {"id": "pay"}, "data": {"amount": 7654}}
    tenant.admin.post("/v1/events?wait=true", json=event | more).raise_for_status()


def test_a_users_backtest_tells_nothing_of_other_users(acme):  # noqa: F811
    start(acme, "ada")
    start(acme, "zebedee")
    everyones = acme.admin.post("/v1/backtest", json=guard()).json()
    assert [one["user_id"] for one in everyones["guards"][0]["approvers"]] == ["ada", "zebedee"]
    with acme.caller("user", "ada") as ada:
        assert ada.post("/v1/backtest", json=guard()).status_code == 403
        for rule in (guard(), guard() | {"scope": "user", "user_id": "zebedee"}):
            answer = ada.post("/v1/users/ada/backtest", json=rule)
            assert answer.json()["guards"][0]["questions"] == 1 and "zebedee" not in answer.text


def test_an_explanation_says_who_decided_until_they_are_erased(acme):  # noqa: F811
    def explained(event_id):
        return acme.admin.get(f"/v1/users/ada/explain/{event_id}").json()

    def send(**event):
        acme.admin.post("/v1/events?wait=true", json={"user_id": "ada"} | event).raise_for_status()

    for rule in (guard(approvers=["zebedee"]), written("r", "auto_retry", {}, "retry")):
        acme.admin.post("/v1/rules", json=rule)
    start(acme, "ada")
    send(id="a", type="decision-made", request_id="e", choice="approve", decided_by="zebedee")
    send(id="f", type="step-failed", uow_id="u", step={"id": "pay"}, error={"code": "429"})
    start(acme, "ada", "again", attempt=2)
    assert explained("e")["approvals"][0]["answers"][0]["by"] == "zebedee"
    assert explained("again")["covered_by"] == ["zebedee"]
    acme.admin.delete("/v1/users/zebedee").raise_for_status()
    told = [explained("e"), explained("again")]
    assert told[1]["covered_by"] == [] and "zebedee" not in json.dumps(told)
    assert [rule["outcome"] for rule in told[0]["rules"] if rule["rule_id"] == "g"] == ["decided"]


def review_and_save(admin):
    admin.button("Review").click()
    admin.button("Save rule").click()
    admin.sees("Definition")


def test_a_guard_is_written_in_plain_words_and_an_edit_loses_nothing(acme, visit):  # noqa: F811
    def params():
        return acme.admin.get("/v1/rules").json()["items"][0]["action"]["params"]

    start(acme, "ada")
    with visit("admin") as admin:
        page = admin.open("/console/rule-form", scope="tenant")
        admin.field("rule_type").select_option("require_approval")
        admin.field("name").fill("Payments")
        typed = {"approvers": "ada; bo@example.com\n<b>cy</b>,", "quorum": "2", "show": "amount"}
        for name, text in (typed | {"escalate_to": "di", "timeout_seconds": "90"}).items():
            admin.field(f"action.params.{name}").fill(text)
        admin.field("action.params.allow_self").select_option(label="No")
        for name, text in (("timeout_seconds", "1.5 d"), ("escalate_to", "di")):
            admin.button("Review").click()
            expect(page.locator("[aria-invalid]")).to_have_attribute(
                "name", f"action.params.{name}"
            )
            admin.field(f"action.params.{name}").fill(text)
        admin.field("action.params.escalate_after_seconds").fill("90 min")
        admin.button("Review").click()
        admin.sees("This guard would have asked 1 question")
        expect(page.locator("#backtest td:first-child")).to_have_text(["<b>cy</b>", PEOPLE[0]])
        review_and_save(admin)
        admin.sees("Asks 2 of ada, bo@example.com and <b>cy</b> to approve")
        assert params() == {
            "approvers": ["ada", PEOPLE[0], "<b>cy</b>"],
            "quorum": 2,
            "allow_self": False,
            "show": ["amount"],
            "escalate_to": ["di"],
            "escalate_after_seconds": 5400,
            "timeout_seconds": 129_600,
        }
        odd = {"approvers": ["Lovelace, Ada", "bo"], "show": [], "timeout_seconds": 6000.0000004}
        rule_id = acme.admin.get("/v1/rules").json()["items"][0]["id"]
        acme.admin.patch(f"/v1/rules/{rule_id}", json={"action": {"params": odd}})
        before = params()
        admin.link("Edit").click()
        admin.field("action.params.approvers").fill("Lovelace, Ada\nbo\ned")
        admin.button("Review").click()
        admin.sees("This weakens the guard: ed may now approve.")
        review_and_save(admin)
        assert params() == before | {"approvers": ["Lovelace, Ada", "bo", "ed"]}


def test_an_emptied_guard_is_edited_and_turned_off_and_never_falls_back(acme, visit):  # noqa: F811
    later = {"escalate_to": ["bo"], "escalate_after_seconds": 60}
    acme.admin.post("/v1/rules", json=guard(approvers=["bo"], allow_self=None, **later))
    acme.admin.delete("/v1/users/bo").raise_for_status()
    start(acme, "ada")
    with visit("admin") as admin:
        admin.open("/console/rule", scope="tenant", id="g")
        admin.sees("Has no approver left.")
        admin.sees("by erasure")
        admin.link("Edit").click()
        admin.sees("have been erased")
        admin.field("name").fill("Nobody")
        admin.field("action.params.show").fill("amount")
        admin.field("status").select_option("inactive")
        review_and_save(admin)
        rule = acme.admin.get("/v1/rules/g").json()
        assert (rule["status"], rule["action"]["params"]["approvers"]) == ("inactive", [])
        admin.link("Edit").click()
        admin.field("action.params.approvers").fill("cy")
        admin.field("action.params.escalate_after_seconds").fill("")
        review_and_save(admin)
    params = acme.admin.get("/v1/rules/g").json()["action"]["params"]
    assert params == {"approvers": ["cy"], "show": ["amount"]}
    assert acme.admin.put("/v1/rules/other", json=guard("other", approvers=[])).status_code == 422


def test_a_guard_is_not_weakened_by_one_click(acme, visit):  # noqa: F811
    acme.key("user", "BO@example.com")
    acme.admin.post("/v1/rules", json=STRICT)
    with visit("admin") as admin:
        page = admin.open("/console/rules")
        for control, how in (
            (admin.button("Delete g"), "it is deleted"),
            (page.get_by_role("switch"), "it no longer asks"),
        ):
            control.click()
            expect(page.get_by_role("dialog")).to_contain_text(f"weakens the enforced guard: {how}")
            admin.button("Cancel").click()
        assert acme.admin.get("/v1/rules/g").json()["status"] == "active"
        page.get_by_role("switch").click()
        admin.button("Turn off").click()
        expect(page.get_by_role("switch")).not_to_be_checked()
        admin.link("Edit g").click()
        admin.button("Review").click()
        admin.sees("bo@example.com has no key, and BO@example.com has one")
        page = admin.open("/console/rule-form", user="ada")
        expect(admin.field("auto_disable")).to_be_visible()
        admin.field("rule_type").select_option("require_approval")
        expect(page.locator("[name=auto_disable]")).to_be_hidden()
    form = {"user": "ada", "rule_type": "require_approval", "action.params.approvers": PEOPLE[0]}
    ada = signed_in(acme.url, acme.key("user", "ada"))
    assert "BO@" not in ada.post("/console/rule-form/review", data=form).raise_for_status().text
