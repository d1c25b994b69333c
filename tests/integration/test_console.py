"""The console as a person uses it, in Chromium."""

import csv
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.browser import Visitor, chromium

STARTER = Path(__file__).parents[2] / "examples" / "rules" / "starter.yaml"
MARKUP = "<script>alert(1)</script>\"'><img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, no async test can start its loop."""
    with chromium() as running:
        yield running


@pytest.fixture
def visitor(browser, live):
    with Visitor(browser, live.deployment.api_url, live.tenant) as one:
        yield one


def rules_of(live):
    return live.http.get("/v1/users/ada/rules").json()["items"]


def retry_rule(live, rule_id="retry", name="Retry the CRM", **fields):
    live.rule(rule_id, "auto_retry", {"step_pattern": "crm_*"}, "retry", name=name, **fields)


def test_a_question_is_answered_by_keyboard_and_not_asked_again(live, visitor):
    live.empty()
    page = visitor.open("/")
    visitor.tab_to(visitor.link("Skip to content"))
    page.keyboard.press("Enter")
    visitor.tab_to(visitor.button("Skip the remaining steps"))
    page.keyboard.press("Enter")
    visitor.sees("Nothing needs you")
    assert live.empty().verdict == "skip_remaining"


def test_an_answer_is_remembered_only_as_far_as_the_person_says(live, visitor):
    claim = {"id": "claim", "type": "human_approval", "bound_by": "amount"}
    live.empty()
    live.started(claim, data={"amount": 40})
    page = visitor.open("/")
    page.get_by_label("Remember my answer").uncheck()
    visitor.button("Continue without it").click()
    visitor.is_told("Answered.")
    page.get_by_text("Approve others like it").click()
    visitor.button("Approve and remember").click()
    visitor.sees("Nothing needs you")
    assert live.empty().verdict == "ask"
    assert [live.started(claim, data={"amount": n}).verdict for n in (40, 41)] == ["approve", "ask"]


def test_a_question_that_someone_else_answered_says_so(live, visitor):
    asked = live.empty()
    page = visitor.open("/")
    page.route("**/inbox/cards?*", lambda route: route.abort())
    live.answer(asked, "stop")
    visitor.button("Continue without it").click()
    visitor.is_told("no such open question")
    page.unroute_all()
    visitor.sees("Nothing needs you")
    expect(visitor.button("Continue without it")).to_have_count(0)


def test_one_insight_is_applied_and_another_dismissed(live, visitor):
    for run, step in enumerate(["bank.export", "mail.send"] * 3):
        live.failed(step, "ECONNRESET", uow_id=f"run-{run}")
        live.completed(step, uow_id=f"run-{run}")
    visitor.open("/")
    visitor.button("Apply Retry bank_export after ECONNRESET").click()
    visitor.is_told("The rule is saved.")
    visitor.button("Dismiss Retry mail_send after ECONNRESET").click()
    visitor.sees("Nothing needs you")
    assert [rule["trigger_condition"]["step_pattern"] for rule in rules_of(live)] == ["bank_export"]


def test_a_conflicting_rule_shows_its_conflict_and_backtest_before_it_is_saved(live, visitor):
    retry_rule(live)
    live.failed("crm.lookup", "502")
    page = visitor.open("/console/rules", user="ada")
    visitor.link("New rule").click()
    visitor.field("name").fill("Use the backup")
    visitor.field("rule_type").select_option("use_fallback_plugin")
    visitor.field("trigger_condition.error_pattern").fill("(502")
    visitor.field("action.params.plugin").fill("backup")
    visitor.button("Review").click()
    expect(page.locator("[aria-invalid]:focus")).to_have_value("(502")

    visitor.field("trigger_condition.error_pattern").fill("502")
    visitor.button("Review").click()
    visitor.sees('Rule "Use the backup" is tried first.')
    visitor.sees("1 of 1 answer would have differed")
    visitor.sees("Retry becomes Fallback")
    visitor.field("priority").fill("120")
    expect(visitor.button("Save despite conflicts")).to_have_count(0)
    assert len(rules_of(live)) == 1

    visitor.button("Review").click()
    visitor.button("Save despite conflicts").click()
    expect(page.locator("h1")).to_have_text("Use the backup")
    visitor.is_told("It conflicts with another rule.")
    assert live.failed("crm.lookup", "502").command["params"]["plugin"] == "backup"


def test_the_form_gives_back_every_type_of_rule_as_it_found_it(live, visitor):
    awkward = {"field": "code", "operator": "==", "value": "50"}
    live.http.post("/v1/users/ada/rulebook", json=yaml.safe_load(STARTER.read_text()))
    live.rule(
        "a/b ?#",
        "data_fallback",
        {"data_pattern": awkward},
        "fallback",
        {"default": 2**53 + 1},
        name="two\nlines",
        expires_at="2999-01-01T00:00:00Z",
    )
    rules = live.http.get("/v1/users/ada/rulebook").json()["rules"]
    assert len(rules) == 16
    for rule in rules:
        page = visitor.open("/console/rule-form", user="ada", id=rule["id"])
        visitor.field("priority").press("Enter")
        assert yaml.safe_load(page.locator("#review button").get_attribute("data-body")) == rule


def test_a_guard_is_still_one_after_an_edit_in_the_form(live, visitor):
    retry_rule(live, auto_disable=False)
    page = visitor.open("/console/rule-form", user="ada", id="retry")
    visitor.field("priority").fill("7")
    visitor.field("priority").press("Enter")
    page.locator("#review button").click()
    visitor.sees("It stays on")
    assert [(rule["priority"], rule["auto_disable"]) for rule in rules_of(live)] == [(7, False)]


def test_a_rule_is_toggled_edited_deleted_and_restored_by_keyboard(live, visitor):
    retry_rule(live, "crm/retry")
    page = visitor.open("/console/rules")
    switch, press = page.get_by_role("switch"), page.keyboard.press
    visitor.tab_to(switch)
    press("Space")
    expect(switch).not_to_be_checked()
    expect(switch).to_be_focused()

    visitor.tab_to(visitor.button("Edit Retry the CRM"))
    press("Enter")
    press("Tab")
    page.keyboard.type("250\n")
    visitor.is_told("The rule is saved.")
    assert [(rule["status"], rule["priority"]) for rule in rules_of(live)] == [("inactive", 250)]

    visitor.tab_to(visitor.button("Delete Retry the CRM"))
    press("Enter")
    expect(visitor.button("Cancel")).to_be_focused()
    press("Enter")
    expect(visitor.button("Delete Retry the CRM")).to_be_focused()
    assert rules_of(live)
    for key in ("Enter", "Tab", "Enter"):
        press(key)
    visitor.sees("No rules yet")

    visitor.open("/console/rule", user="ada", id="crm/retry")
    visitor.tab_to(visitor.button("Restore version 1"))
    press("Enter")
    visitor.is_told("Restored.")
    assert [(rule["status"], rule["priority"]) for rule in rules_of(live)] == [("active", 100)]


def test_deleting_a_rule_named_dot_dot_is_not_aimed_at_its_user(live, visitor):
    retry_rule(live, "..")
    page, calls = visitor.open("/console/rules"), []
    page.on("request", lambda request: calls.append(request.method))
    visitor.button("Delete Retry the CRM").click()
    visitor.confirm("Delete")
    visitor.is_told("A browser cannot send this id")
    assert "DELETE" not in calls


def test_an_entry_is_quarantined_with_what_came_from_it_and_released(live, visitor):
    def remembered(actor):
        return list(live.http.get(f"/v1/roles/buyer/memory?actor_id={actor}").json()["memory"])

    key = "path:quote > pay"
    for actor in ("ines", "kofi", "mei", "omar", "tess"):
        live.work(actor, "quote", "pay")
    live.work("noor", used_memory=[key], insights=[{"key": "terms", "value": 30}])
    visitor.open("/console/memory")
    visitor.link("buyer").click()
    visitor.sees("1 actor, 1 execution")
    visitor.link(key).first.click()
    visitor.sees("1 derived pattern terms")

    visitor.button("Quarantine").click()
    visitor.confirm("Quarantine")
    visitor.sees("In quarantine")
    assert remembered("noor") == []
    visitor.button("Release").click()
    visitor.sees("Promoted")
    assert sorted(remembered("noor")) == [key, "terms"]


def test_one_value_of_a_key_is_released_alone(live, visitor):
    for actor in ("ines", "kofi"):
        live.work(actor, insights=[{"key": "vendor", "value": actor}])
    live.work("kofi", used_memory=["vendor"], insights=[{"key": "terms", "value": 30}])
    live.http.post("/v1/roles/buyer/memory/quarantine", json={"key": "vendor"})
    page = visitor.open("/console/entry", role="buyer", key="terms")
    page.locator("dd small a").click()  # the value that it was derived from
    visitor.sees("All values of this key")
    visitor.button("Release").click()
    visitor.sees("A quarantine would take")
    left = live.http.get("/v1/roles/buyer/memory/patterns?status=quarantined").json()["items"]
    assert [pattern["value"] for pattern in left] == ["ines"]


def test_a_template_is_installed_published_and_copied_by_another_user(live, visitor):
    name = "Create and Start Task"
    live.started("hello", user_id="bo")
    visitor.open("/console/catalogue", user="ada")
    visitor.button(f"Install {name}").click()
    visitor.is_told("Installed for ada.")
    visitor.link("Saved").click()
    visitor.button(f"Publish {name}").click()
    visitor.is_told("It is in the catalogue.")
    visitor.link("Catalogue").click()
    visitor.field("user").select_option("bo")
    visitor.button("Show").click()
    visitor.button(f"Copy {name}").click()
    visitor.is_told("Copied to bo.")
    assert [p["name"] for p in live.http.get("/v1/users/bo/procedures").json()["items"]] == [name]


def add_bullet(live, version, words, **who):
    added = {"op": "ADD", "bullet": {"section": "retrieval_strategies", "words": words}}
    live.send("conversation-turn", conversation_id="c", role="user", text="Hello", **who)
    live.send("playbook-evolved", base_version=version, operations=[added], **who)


def test_a_playbook_shows_each_change_and_is_rolled_back(live, visitor):
    add_bullet(live, 0, "Prefer recent turns")
    add_bullet(live, 1, "Prefer long turns")
    page = visitor.open("/console/playbook")
    expect(page.locator("ins")).to_contain_text(["Prefer long turns"])
    visitor.link("Version 1").click()
    visitor.button("Roll back to it").click()
    visitor.link("Version 3").click()
    expect(page.locator("del")).to_contain_text(["Prefer long turns"])


def test_the_feed_gains_decisions_while_an_explanation_stays_open(live, visitor):
    retry_rule(live)
    page = visitor.open("/console/decisions")
    visitor.sees("No recent decisions")
    live.failed("crm.lookup", "502")
    page.locator("#feed summary").click()
    visitor.sees("Priority 100, version 1: it gave retry.")
    live.started("pay")
    expect(page.locator("#feed .badge").first).to_have_text("Proceed")
    visitor.sees("it gave retry")
    visitor.link("Where a rule or a person came in").click()
    expect(page.locator("#feed .badge")).to_have_text(["Retry"])


def test_markup_stays_text_and_fits_a_phone_on_every_page(live, visitor):
    who = {"user_id": MARKUP}
    for rule_id in (MARKUP, "twin"):
        trigger = {"error_pattern": "502"}
        live.rule(rule_id, "auto_retry", trigger, "retry", name=MARKUP, description=MARKUP, **who)
    live.failed({"id": MARKUP}, "502", uow_id=MARKUP, **who)
    live.empty({"id": MARKUP}, "mails", agent_id=MARKUP, **who)
    live.work(MARKUP, role_id=MARKUP, insights=[{"key": MARKUP, "value": MARKUP}])
    procedure = {"name": MARKUP, "trigger_pattern": "go", "workflow": {"steps": [{"action": "a"}]}}
    live.send("procedure-saved", procedure=procedure, **who)
    live.send("procedure-published", procedure=procedure, **who)
    add_bullet(live, 0, MARKUP, **who)
    live.send("step-started", id=MARKUP, refusable=True, **who)

    def check(page):
        visitor.sees(MARKUP)
        assert page.locator("script, img").count() == 2, f"more than the page's own at {page.url}"
        assert page.evaluate("document.documentElement.scrollWidth") == 380, page.url

    visitor.page.set_viewport_size({"width": 380, "height": 800})
    names = dict.fromkeys(("user", "id", "role", "key"), MARKUP)
    check(visitor.open("/"))
    for name in ("rule", "impact", "memory", "role", "entry", "procedures", "catalogue"):
        check(visitor.open(f"/console/{name}", **names))
    for name in ("playbook", "operations", "rules"):
        check(visitor.open(f"/console/{name}", q=MARKUP, **names))
    visitor.button(f"Delete {MARKUP}").first.click()
    expect(visitor.page.get_by_role("dialog")).to_contain_text(MARKUP)
    check(visitor.page)

    page = visitor.open("/console/decisions")
    page.locator("#feed summary").last.click()
    visitor.sees("it gave retry")
    check(page)
    page = visitor.open("/console/rule-form", **names)
    visitor.button("Review").click()
    visitor.sees("would have differed")
    check(page)
    page.locator("#review button").click()
    visitor.is_told(MARKUP)


def test_the_csv_holds_the_filtered_rules_and_no_formula(live, visitor):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"]
    for number, name in enumerate([*names, 'plain, "quoted"']):
        retry_rule(live, f"r{number}", name, priority=-number)
    retry_rule(live, "off", status="inactive")
    page = visitor.open("/console/rules")
    visitor.field("status").select_option("active")
    visitor.button("Filter").click()
    expect(page.get_by_role("switch")).to_have_count(7)
    with page.expect_download() as download:
        visitor.link("Export CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [*(f"'{name}" for name in names), 'plain, "quoted"']
    assert rows[-1]["priority"] == "-6"


def test_ten_thousand_rules_are_paged_and_searched(live, visitor):
    retry_rule(live, "r0", "Rule r0")
    live.deployment.sql(
        """INSERT INTO state
        SELECT tenant, kind, owner, grp, 'r' || n, lane, due,
               (replace(body::text, 'r0', 'r' || n)::jsonb
                || jsonb_build_object('priority', -n))::json
        FROM state, generate_series(1, 9999) AS n WHERE tenant = $1 AND kind = 'rule'""",
        live.tenant,
    )
    names = visitor.open("/console/rules").locator("tbody th a")
    visitor.sees("Page 1 of 200")
    visitor.link("Next").click()
    expect(names).to_have_text([f"Rule r{n}" for n in range(50, 100)])
    visitor.link("Last").click()
    expect(names).to_have_text([f"Rule r{n}" for n in range(9950, 10_000)])
    expect(visitor.link("Next")).to_have_count(0)
    visitor.field("q").fill("r7777")
    visitor.field("q").press("Enter")
    expect(names).to_have_text(["Rule r7777"])


def test_a_tenant_is_chosen_from_a_list_and_is_the_one_written_to(live, visitor):
    other = f"Müller & {live.tenant}"
    live.empty()
    live.http.headers.update({b"X-Tenant": other.encode()})
    live.empty("crm.find", tenant=other)
    page = visitor.open("/")
    page.get_by_label("Tenant").select_option(other)
    visitor.button("Switch").click()
    visitor.sees("crm_find has no mails")
    visitor.button("Continue without it").click()
    visitor.sees("Nothing needs you")
    visitor.link("Rules").click()
    visitor.sees("Continue when crm_find has no mails")
    visitor.open("/")
    visitor.sees("inbox_list has no mails")
