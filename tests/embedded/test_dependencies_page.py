"""The console's Dependencies page, in Chromium."""

# ruff: noqa: F401, F811

import json
import shlex

from playwright.sync_api import expect

from tests.integration.test_console import MARKUP, browser, visitor
from tests.support.outages import step_of, trouble

PAGE = "/console/dependencies"


def test_the_empty_pages_rule_is_enough_and_an_outage_then_appears_by_itself(live, visitor):
    page = visitor.open(PAGE)
    words = shlex.split(page.locator("pre").inner_text())
    assert f"X-Tenant: {live.tenant}" in words
    assert live.http.post(words[1], json=json.loads(words[-1])).is_success
    visitor.field("plugin").fill("half typed")
    for number in range(10):
        live.failed(step_of("crm"), "503", user_id=f"u{number}", time=None)
    visitor.sees("Down since just now")
    visitor.sees("Next probe with the next step")
    expect(visitor.field("plugin")).to_have_value("half typed")


def test_an_outage_is_charted_paused_and_resumed(live, visitor):
    trouble(live, "crm", held=3, retry_after_ms=600_000)
    page = visitor.open(PAGE)
    visitor.sees("Its Retry-After ends in")
    expect(page.get_by_role("img", name="Error rate over time: 100% at most")).to_be_visible()
    page.get_by_text("As a table").click()
    visitor.button("Pause crm").focus()
    trouble(live, "api")  # which is listed above it
    live.started(step_of("crm"))
    visitor.link("api").wait_for()
    expect(visitor.button("Pause crm")).to_be_focused()
    expect(page.locator("#figures table")).to_be_visible()

    visitor.link("crm").click()
    expect(page.get_by_role("img", name="Held steps over time: 4 at most")).to_be_visible()
    visitor.button("Pause crm").click()
    visitor.confirm("Pause")
    visitor.sees("Paused since")
    visitor.button("Resume crm").click()
    visitor.is_told("Resumed.")
    assert live.http.get("/v1/dependencies/crm").json()["dependency"]["state"] == "throttled"
    visitor.button("Try now api").click()
    expect(visitor.button("Try now api")).to_have_count(0)


def test_any_plugin_can_be_paused_and_its_name_stays_text_on_a_phone(live, visitor):
    visitor.page.set_viewport_size({"width": 380, "height": 800})
    page, name = visitor.open(PAGE), f"{MARKUP}/%2F?#{'x' * 100}"
    visitor.field("plugin").fill("..")
    visitor.button("Pause").click()
    visitor.is_told("A browser cannot send this id")
    visitor.field("plugin").fill(name)
    page.keyboard.press("Enter")
    visitor.link(name).click()
    visitor.sees(f"History of {name}")
    assert live.started(step_of(name)).verdict == "wait"
    assert page.locator("script, img").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    visitor.button(f"Resume {name}").click()
    visitor.sees("Healthy since")
