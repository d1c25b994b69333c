"""Shared rules in the console, as an admin and as a user, in Chromium."""

import pytest
from playwright.sync_api import expect

from habitus.api.console.rule_fields import ACTIONS, SUMMARIES
from tests.integration.access.conftest import Tenant
from tests.integration.test_console import browser  # noqa: F401
from tests.support.browser import Visitor
from tests.support.rules import on_step, written

DEPLOY = written("r", "conditional_skip", on_step("deploy"), "stop")
STEP = {"id": "e", "type": "step-started", "user_id": "ada", "uow_id": "u", "role_id": "a/b"}


@pytest.fixture
def acme(locked_file):
    return Tenant(locked_file)


@pytest.fixture
def visit(browser, acme):  # noqa: F811
    def signed_in(*whose):
        visitor = Visitor(browser, acme.url, acme.name)
        visitor.page.request.post(f"{acme.url}/console/sign-in", form={"key": acme.key(*whose)})
        return visitor

    return signed_in


def test_every_type_of_rule_is_described_in_the_form():
    assert SUMMARIES.keys() == ACTIONS.keys()


def test_an_admin_writes_edits_turns_off_deletes_and_restores_a_roles_rule(acme, visit):
    def stored():
        return acme.admin.get("/v1/roles/a%2Fb/rules").json()["items"]

    for user in ("ada", "bo"):
        step = STEP | {"user_id": user, "step": {"id": "crm_get"}}
        acme.admin.post("/v1/events?wait=true", json=step)
    with visit("admin") as admin:
        page = admin.open("/console/rule-form")
        admin.field("scope").select_option("role")
        admin.field("rule_type").select_option("rate_limit")
        admin.field("enforced").check()
        typed = {"role_id": "a/b", "name": "Slow", "trigger_condition.step_pattern": "crm_*"}
        typed |= {"action.params.calls": "1", "action.params.per_seconds": "600"}
        for name, text in typed.items():
            admin.field(name).fill(text)
        admin.button("Review").click()
        admin.sees("1 of 2 answers would have differed, for 1 user")
        admin.button("Save rule").click()
        admin.sees("By the role a/b, and tried before each user")
        admin.link("Edit").click()
        admin.field("enforced").uncheck()
        admin.button("Review").click()
        admin.button("Save rule").click()
        admin.sees("and tried after each user")
        assert [(rule["version"], rule["enforced"]) for rule in stored()] == [(2, False)]
        page.get_by_role("switch").click()
        admin.is_told("The rule is off.")
        admin.button("Delete Slow").click()
        admin.confirm("Delete")
        admin.sees("This rule is deleted.")
        assert stored() == []
        admin.button("Restore version 1").click()
        admin.is_told("Restored.")
        assert [(rule["status"], rule["enforced"]) for rule in stored()] == [("active", True)]


def test_a_user_reads_them_around_their_own_and_follows_a_decision_to_the_right_one(acme, visit):
    for base, more in [
        ("/v1", {"name": "Default"}),
        ("/v1/roles/a%2Fb", {"name": "Must", "enforced": True}),
        ("/v1/users/ada", {"name": "Mine", "action": {"type": "skip"}}),
    ]:
        acme.admin.post(f"{base}/rules", json=DEPLOY | more)
    acme.admin.post("/v1/events?wait=true", json=STEP | {"step": {"id": "deploy"}})
    with visit("user", "ada") as ada:
        page = ada.open("/console/rules")
        order = ["Enforced", "Must", "own", "Mine", "Shared", "Default"]
        expect(page.locator("tbody th")).to_contain_text(order)
        expect(page.locator("main [data-method=DELETE], [role=switch]:enabled")).to_have_count(2)
        ada.link("Mine").click()
        ada.link("Must").click()  # it conflicts
        ada.sees("a rule of the role a/b. Only an admin can change it.")
        expect(page.locator("main [data-method]")).to_have_count(0)
        ada.open("/console/decisions").locator("summary").click()
        ada.link("Must").first.click()
        ada.sees("By the role a/b")
        ada.open("/console/impact")
        ada.link("Role a/b").click()
        ada.link("Must").click()
        ada.open("/console/rule-form")
        expect(ada.field("scope")).to_have_count(0)
        ada.open("/console/rule-form", scope="tenant", id="r")
        expect(page.locator("body")).to_contain_text("only an admin's key")
