"""A proposed guard under keys, and in the inbox, in Chromium."""

from urllib.parse import quote

from playwright.sync_api import expect

from tests.embedded.test_shared_rules_console import acme, browser, visit  # noqa: F401
from tests.support.claims import claims
from tests.support.story import Events


def test_only_an_admin_applies_it_and_that_is_audited(acme, visit):  # noqa: F811
    history = Events(acme.name)
    for workflow in ("eu/claims 100%", "travel"):
        claims(history, agent_id=workflow, step=f"<b>\u202e{workflow[:2]}</b>")
    acme.admin.post("/v1/events?wait=true", json=history.events).raise_for_status()
    listed = acme.admin.get("/v1/users/admin/insights").json()["items"]
    claim, travel = sorted(listed, key=lambda one: one["id"])
    path = f"/v1/users/admin/insights/{quote(claim['id'], safe='')}/apply"
    for whose in (("user", "admin"), ("user", "ada"), ("engine",)):
        assert acme.caller(*whose).post(path).status_code == 403
    with visit("user", "admin") as user:
        user.open("/")
        user.sees("Only an admin’s key can apply it.")  # noqa: RUF001
        expect(user.button(f"Apply {claim['title']}")).to_have_count(0)
    with visit("admin") as admin:
        admin.open("/")
        admin.sees("it would have asked about 18, and people rejected 18 of those")
        assert "\u202e" not in admin.page.locator("#insights").inner_text()
        admin.button(f"Dismiss {travel['title']}").click()
        admin.sees("Dismissed.")
        admin.button(f"Apply {claim['title']}").click()
        admin.sees("The rule is saved.")
    assert [rule["id"] for rule in acme.admin.get("/v1/rules").json()["items"]] == [
        claim["rule"]["id"]
    ]
    action, target = acme.trail("action", "target")[-1]
    assert action == "insight-applied" and target.startswith("scope=tenant")
