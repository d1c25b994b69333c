"""Kept deliveries for operators: over HTTP, at the terminal and in Chromium."""

# ruff: noqa: F401, F811

import json

import pytest
from playwright.sync_api import expect

from tests.integration.test_console import MARKUP, browser
from tests.integration.test_rules_webhook import IBAN, Applied
from tests.support.browser import Visitor
from tests.support.deployment import eventually
from tests.support.embedded import FileDeployment
from tests.support.receiver import receiving

NOT_SOON = 403, {"Retry-After": "3000"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with FileDeployment(tmp_path_factory.mktemp("kept")) as deployment, receiving() as receiver:
        deployment.start_api(**receiver.variables())
        yield deployment, receiver


def refused(served, *users):
    """A new tenant, with a kept question of each user."""
    deployment, receiver = served
    receiver.answer = lambda output: NOT_SOON
    live = deployment.as_new_tenant()
    story = Applied(deployment, live.tenant)
    story.guard()
    live.ids = [story.pay(user).one("decision-request")["id"] for user in users]
    eventually(lambda: len(listed(live)) == len(users))
    return live


def listed(live, **query):
    return live.http.get("/v1/deliveries", params=query).json()["items"]


def test_an_admin_lists_resends_and_discards_only_the_tenants_own(served, command):
    def habitus(*arguments, status=0):
        return command(deployment, "deliveries", *arguments, "--tenant", live.tenant, status=status)

    deployment, receiver = served
    with refused(served, "ada") as other, refused(served, "ada", "ada", "eve\x1b[2J") as live:
        first, second, third = live.ids
        found = listed(live)
        assert [(one["id"], one["status"], one["attempts"]) for one in found] == [
            (first, "403", 1),
            (second, None, 0),
            (third, "403", 1),
        ]
        assert listed(live, limit=1, offset=1) == found[1:2] and IBAN not in json.dumps(found)
        assert json.loads(habitus("--json").out) == found
        printed = habitus("list").out
        assert "Approve bank_pay?" in printed and "\x1b" not in printed
        metrics = dict(line.rsplit(" ", 1) for line in live.http.get("/metrics").text.splitlines())
        assert float(metrics["habitus_webhook_kept"]) == 4
        assert 0 < float(metrics["habitus_webhook_kept_age_seconds"]) < 600
        assert float(metrics['habitus_webhook_attempts_total{outcome="refused"}']) == 3

        receiver.answer = lambda output: 204
        for action in ("resend", "discard"):
            assert other.http.post(f"/v1/deliveries/{first}/{action}").status_code == 404
        assert live.http.post(f"/v1/deliveries/{first}/discard").json() == {"deliveries": 1}
        eventually(lambda: len(listed(live)) == 1)  # which has let the second go on
        habitus("resend", third)
        eventually(lambda: not listed(live))
        assert [call.id for call in receiver.taken] == [second, third]
        assert "either" in habitus("discard", status=2).err
        assert live.http.post("/v1/deliveries/discard").json() == {"deliveries": 0}
        trail = live.http.get("/v1/audit").json()["items"]
        assert [(one["action"], one["target"], one["outcome"]) for one in trail] == [
            ("delivery-discarded", "all", "applied"),
            ("delivery-resent", third, "applied"),
            ("delivery-discarded", first, "applied"),
        ]
        assert other.http.post("/v1/deliveries/discard").json() == {"deliveries": 1}
        assert not deployment.sql("SELECT * FROM delivery_lines")


def test_the_console_shows_the_last_status_and_sends_again(served, browser):
    deployment, receiver = served
    with (
        refused(served, MARKUP, "eve", "eve") as live,
        Visitor(browser, deployment.api_url, live.tenant) as visitor,
    ):
        page = visitor.open("/console/operations")
        visitor.link("Deliveries").click()
        rows = page.locator("tbody tr")
        expect(rows.nth(1)).to_contain_text("403")
        expect(rows.nth(2)).to_contain_text("Not tried")
        visitor.sees(MARKUP[:20])
        assert IBAN not in page.content()

        receiver.answer = lambda output: (410, NOT_SOON[1])
        visitor.button(f"Send again {live.ids[0]}").click()
        expect(rows.first).to_contain_text("410")
        expect(rows.first).to_contain_text("2 attempts")
        visitor.button(f"Discard {live.ids[0]}").click()
        visitor.confirm("Discard")
        visitor.sees("2 kept")
        receiver.answer = lambda output: 204
        visitor.button("Send all again").click()
        visitor.sees("No delivery is kept")
        assert [call.id for call in receiver.taken[-2:]] == live.ids[1:]
