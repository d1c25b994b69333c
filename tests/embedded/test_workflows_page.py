"""The console's Workflows pages in Chromium, and their routes on a file."""

# ruff: noqa: F401, F811

from playwright.sync_api import expect

from tests.integration.test_console import MARKUP, browser, visitor
from tests.integration.test_workflows_http import (
    test_a_workflow_has_its_map_conditions_and_accuracy_until_runs_are_taken_out,
    test_any_agent_id_or_none_can_be_listed_and_asked_for,
)
from tests.support.audits import claims, post


def test_the_way_from_an_empty_list_to_a_map_and_its_figures(live, visitor):
    page = visitor.open("/")
    visitor.link("Workflows").click()
    visitor.sees("No run is remembered yet")
    post(live.http, claims(live.tenant, agent_id=None))
    page.reload()
    visitor.link("Runs with no agent_id").click()
    visitor.sees("the run failed 20 times in 20; otherwise 0%.")
    visitor.sees("All 18 were scored.")
    expect(page.locator("svg .box.risky")).to_contain_text(["20 runs · ▲ 100% failed"])
    expect(page.locator("svg .arrow path").first).to_have_css("fill", "none")
    expect(page.get_by_role("row", name="audit 20 High: 100% 20 0 0")).to_be_visible()
    visitor.tab_to(page.get_by_text("5 hand-overs"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="file → pay 40 0% 40")).to_be_visible()


def test_names_stay_text_and_the_map_fits_a_phone(live, visitor):
    name = f"{MARKUP}/%2F?#{'x' * 100}"
    post(live.http, claims(live.tenant, agent_id=name, audit=f"\u202e</title></svg>{name}"))
    visitor.page.set_viewport_size({"width": 380, "height": 800})
    page = visitor.open("/console/workflows")
    visitor.link(name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    visitor.sees(f"[U+202E]</title></svg>{name}")
    assert page.locator("script, img").count() == 2 and "\u202e" not in page.content()
    picture = page.locator(".process svg")
    fitted = picture.bounding_box()["width"]
    page.get_by_label("Full size").check()
    assert fitted < picture.bounding_box()["width"] == int(picture.get_attribute("width"))
    assert page.evaluate("document.documentElement.scrollWidth") == 380
