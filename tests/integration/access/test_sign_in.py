"""The console behind a key."""

import pytest
from playwright.sync_api import expect

from habitus.service.access import keys
from tests.support.browser import Visitor, chromium
from tests.support.fuzzing import RULE
from tests.support.keys import caller, signed_in

RULES = "/v1/users/ada/rules"


def sign_in(visitor, key):
    visitor.field("key").fill(key)
    visitor.button("Sign in").click()


def test_a_user_signs_in_sees_only_their_own_and_an_admin_sees_what_they_did(locked, acme):
    for user in ("ada", "bodil"):
        acme.admin.post(f"/v1/users/{user}/rules", json=RULE | {"name": f"Rule of {user}"})
    key = acme.key("user", "ada", name="Ada's laptop")
    with chromium() as browser, Visitor(browser, acme.url, acme.name) as visitor:
        page = visitor.open("/console/rules")
        sign_in(visitor, acme.key("engine"))
        visitor.sees("takes an admin's or a user's key")
        sign_in(visitor, key)
        visitor.sees("Rule of ada")
        assert "bodil" not in page.content() and page.evaluate("document.cookie") == ""
        expect(visitor.link("Audit trail")).to_have_count(0)
        page.get_by_role("switch").click()
        expect(page.get_by_role("switch")).to_have_attribute("aria-checked", "false")

        locked.connected(lambda s: keys.revoke_key(s.backend.store.database, keys.id_in(key)))
        page.get_by_role("switch").click()
        sign_in(visitor, acme.key("admin"))
        visitor.sees("Rule of bodil")
        visitor.link("Audit trail").click()
        expect(page.get_by_role("row").filter(has_text="rule-edited")).to_contain_text("laptop")
        acme.admin.delete(f"{RULES}/none")
        visitor.link("Operations").click()
        page.locator("summary").click()
        page.get_by_role("button", name="Send again").click()
        visitor.is_told("has no rule")
        visitor.button("Sign out").click()
        expect(visitor.button("Sign in")).to_be_visible()


def test_a_cookie_alone_changes_nothing_and_is_dead_after_sign_out_or_its_time(locked, acme):
    key = acme.key("admin")
    browser, other = signed_in(acme.url, key), signed_in(acme.url, key)
    token, bare = browser.headers["X-CSRF-Token"], caller(acme.url)
    bare.cookies.update(browser.cookies)
    for headers in (
        {},
        {"X-CSRF-Token": other.headers["X-CSRF-Token"]},
        {"X-CSRF-Token": token, "Origin": "https://elsewhere.example"},
    ):
        assert bare.post(RULES, json=RULE, headers=headers).status_code == 403
        assert bare.post("/console/sign-out", headers=headers).status_code == 403
    assert bare.get(RULES).json()["items"] == []
    assert browser.post(RULES, json=RULE).status_code == 201

    browser.post("/console/sign-out", data={"csrf": token})
    assert (bare.get(RULES).status_code, other.get(RULES).status_code) == (401, 200)
    locked.sql("UPDATE console_sessions SET expires_at = now() WHERE key_id = $1", keys.id_in(key))
    assert other.get(RULES).status_code == 401


@pytest.mark.parametrize("wanted", ["//elsewhere.example", "/\\elsewhere.example", "/\n", "x:y"])
def test_signing_in_leads_only_to_our_own_pages_and_sets_a_guarded_cookie(acme, wanted):
    form, origin = {"key": acme.key("admin"), "next": wanted}, acme.url.replace("http", "https")
    answer = caller(acme.url, Origin=origin).post("/console/sign-in", data=form)
    assert answer.headers["location"] == "/"
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(answer.headers["set-cookie"].split("; "))
