"""The inbox and the record of approvals, for people with their own keys, in Chromium."""
# ruff: noqa: F811

import csv
import io
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.embedded.test_shared_rules_console import acme, visit  # noqa: F401
from tests.integration.test_console import MARKUP, browser  # noqa: F401
from tests.support.deployment import Live
from tests.support.keys import signed_in
from tests.support.rules import on_step, where, written

PHONE = {"width": 375, "height": 740}

ANSWERS = "**/v1/users/*/decisions/*"


@pytest.fixture
def story(acme):
    with Live(acme.deployment, acme.name) as live:
        live.http.headers["Authorization"] = acme.admin.headers["Authorization"]
        live.now = datetime.now(UTC)
        yield live


def guard(story, **params):
    params = {"approvers": ["bo", "cy"], "show": ["amount", "payee"], **params}
    rule = written("g", "require_approval", on_step("pay"), "ask", **params)
    story.http.post("/v1/rules", json=rule | {"name": "Payments"}).raise_for_status()


def pay(story, amount=900, payee="Initech", **fields):
    return story.started("pay", data={"amount": amount, "payee": payee}, **fields)


def card(visitor, words):
    return visitor.page.locator("article", has_text=words)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def recorded(story):
    """The outcome and the answers of each approval, oldest first."""
    return [
        (one["outcome"], [(a["decided_by"], a["choice"], a["comment"]) for a in one["answers"]])
        for one in reversed(story.http.get("/v1/approvals").json()["items"])
    ]


def catch_up(visitor):
    """Spares the test the wait for the page's next look."""
    visitor.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def at_once(*clicks):
    """Each visitor clicks, and no answer leaves its browser until all of them have."""
    held = []
    for visitor, name in clicks:
        visitor.open("/").route(ANSWERS, lambda route: held.append(route))
        visitor.button(name).click()
        visitor.sees("Sending your")
    while len(held) < len(clicks):
        clicks[0][0].page.wait_for_timeout(10)
    for route in held:
        route.continue_()


def told(visitor):
    status = visitor.page.locator("article[data-closed]:not([data-sending]) .status")
    expect(status).to_contain_text("Your")
    return status.inner_text()


def test_two_approvers_make_up_a_quorum_at_the_same_moment(story, visit):
    guard(story, quorum=2)
    pay(story)
    with visit("user", "bo") as bo, visit("user", "cy") as cy:
        at_once((bo, "Approve"), (cy, "Approve"))
        for visitor in (bo, cy):
            catch_up(visitor)
            assert told(visitor).startswith("Your approval is counted. It was approved by")
            visitor.sees("2 of 2 approvals")
    ((outcome, answers),) = recorded(story)
    assert (outcome, sorted(answer[0] for answer in answers)) == ("approved", ["bo", "cy"])


@pytest.mark.parametrize("second", ["Approve", "Reject"])
def test_of_two_answers_at_the_same_moment_one_is_told_that_the_other_was_first(
    story, visit, second
):
    guard(story)
    pay(story)
    with visit("user", "bo") as bo, visit("user", "cy") as cy:
        at_once((bo, "Approve"), (cy, second))
        said = {"bo": told(bo), "cy": told(cy)}
    ((outcome, ((first, _, _),)),) = recorded(story)
    nouns = {"bo": "approval", "cy": "approval" if second == "Approve" else "rejection"}
    (late,) = said.keys() - {first}
    fate = "was not needed" if second == "Approve" else "came too late, and did not count"
    assert said[first].startswith(f"Your {nouns[first]} is counted. It was {outcome} by {first}")
    assert said[late].startswith(f"Your {nouns[late]} {fate}. {first} {outcome} first.")


def test_the_inbox_keeps_up_by_itself_and_moves_nothing_that_is_in_use(story, visit):
    guard(story, quorum=2, approvers=["bo", "cy", "di"], timeout_seconds=3000)
    first, second = pay(story, 20), pay(story, 900, user_id="eli")
    with visit("user", "bo") as bo:
        page = bo.open("/")
        left = card(bo, "900").locator(".left")
        expect(left).to_have_text(re.compile(r"\d\d min \d+ s left"))
        began = left.inner_text()
        approve, comment = button(card(bo, "900"), "Approve"), page.get_by_label("Comment").last
        comment.fill("Half a thought")
        page.keyboard.press("Home")
        approve.hover()
        where = approve.bounding_box()

        story.answer(first, "reject", decided_by="cy", comment="No.\n" * 12)
        story.answer(second, "approve", decided_by="di", comment="Seen the invoice")
        pay(story, 700)
        expect(page.locator("article")).to_contain_text(["rejected by cy", "the invoice", "700"])
        assert approve.bounding_box() == pytest.approx(where, abs=1)
        expect(left).not_to_have_text(began)
        expect(card(bo, "900")).to_contain_text("1 of 2 approvals. 1 more is needed.")
        expect(page.locator("#count")).to_have_text("2")

        page.keyboard.type("So: ")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(card(bo, "900").locator(".status")).to_be_focused()
        bo.sees("Your approval is counted. It was approved by di and bo (you).")
        bo.button("Clear the closed cards").click()
        expect(page.locator("article")).to_contain_text(["700"])
        expect(page.locator("article")).to_have_count(1)
    assert recorded(story)[1][1][1] == ("bo", "approve", "So: Half a thought")


@pytest.mark.parametrize("quorum", [1, 2])
def test_a_second_click_answers_nothing_else(story, visit, quorum):
    guard(story, quorum=quorum)
    for amount in (20, 900, 700):
        pay(story, amount)
    with visit("user", "bo") as bo:
        page, calls = bo.open("/"), []
        page.on("request", lambda one: "/decisions/" in one.url and calls.append(one.url))
        box = bo.button("Approve").first.bounding_box()
        page.mouse.dblclick(box["x"] + 20, box["y"] + 10)
        bo.sees("Your approval is counted")
        expect(page.locator("[data-settling]")).to_have_count(0)
        page.mouse.click(box["x"] + 20, box["y"] + 10)
        assert page.locator("[data-sending]").count() == 0 and len(calls) == 1
    assert [len(answers) for _, answers in recorded(story)] == [1, 0, 0]


def test_an_answer_that_is_on_its_way_says_so_and_is_not_contradicted(story, visit):
    guard(story)
    asked = pay(story)
    with visit("user", "bo") as bo:
        page, calls = bo.open("/"), []
        page.route(ANSWERS, lambda route: (calls.append(route.request.post_data), route.abort()))
        bo.button("Approve").click()
        bo.sees("Your approval is on its way")
        page.reload()
        bo.button("Reject").click(force=True)
        bo.button("Send it again").click()
        bo.sees("Your approval is on its way")
        assert len(calls) == 2 and calls[0] == calls[1]
        story.answer(asked, "approve", decided_by="bo")
        catch_up(bo)
        assert told(bo) == "Your approval is counted. It was approved by bo (you)."


def test_an_answer_after_the_time_is_up_is_not_said_to_count(story, visit):
    guard(story, timeout_seconds=60)
    story.later(hours=-1)
    pay(story)
    with visit("user", "bo") as bo:
        bo.open("/")
        bo.sees("Time is up")
        bo.button("Approve").click()
        assert told(bo).startswith("Your approval came too late, and did not count. Its time ran")
    path = f"/v1/users/ada/decisions/{pay(story).id}"
    late = story.http.post(path, json={"choice": "approve", "decided_by": "bo"})
    assert late.status_code == 404 and "too late: it timed out" in late.json()["detail"]
    assert recorded(story) == [("timed_out", [])] * 2


def test_a_tick_and_an_unsent_comment_outlast_other_answers(story, visit):
    guard(story)
    story.empty(user_id="bo")
    story.empty("crm.find", user_id="bo")
    asked = pay(story)
    with visit("user", "bo") as bo:
        page = bo.open("/")
        for tick in page.get_by_label("Remember my answer").all():
            tick.uncheck()
        page.get_by_label("Comment").fill("Unsent")
        story.answer(asked, "approve", decided_by="cy")
        bo.button("Continue without it").first.click()
        bo.sees("It was approved by cy.")
        expect(card(bo, "crm_find").get_by_label("Remember my answer")).not_to_be_checked()
        expect(page.get_by_label("Comment")).to_have_value("Unsent")
        expect(page.get_by_label("Comment")).to_be_visible()


def test_values_stay_text_hide_nothing_and_fit_a_phone(story, visit):
    guard(story, show=["payee", "iban", "lines", "note"], approvers=["bo", MARKUP], quorum=2)
    data = {"payee": "\u0410cme\u202edtL\u3164", "lines": [{"what": MARKUP}], "note": "x" * 1900}
    story.answer(story.started("pay", data=data), "approve", decided_by=MARKUP, comment=MARKUP)
    with visit("user", "bo") as bo:
        bo.page.set_viewport_size(PHONE)
        for path in ("/console/approvals", "/"):
            page = bo.open(path)
            bo.sees(f"{MARKUP} approved")
            assert page.locator("script, img").count() == 2
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        expect(page.locator(".shown > div > dd")).to_contain_text(
            ["cmeU+202EdtLU+3164 A word mixes Cyrillic and Latin", "Absent", MARKUP, "x" * 1900]
        )
        assert all(bo.button(name).bounding_box()["height"] >= 44 for name in ("Approve", "Reject"))
        bo.tab_to(bo.button("Reject"))


def test_the_steps_user_sees_for_whom_it_waits_and_has_nothing_to_press(story, visit):
    guard(story)
    pay(story, uow_id="run-7")
    with visit("user", "ada") as ada:
        page = ada.open("/")
        ada.sees("Your step is waiting for bo or cy.")
        ada.sees("run-7")
        expect(page.locator("article :is(button, input, textarea):visible")).to_have_count(0)
        expect(page.locator("#count")).to_be_hidden()


def test_a_card_and_the_record_say_what_is_odd(story, visit):
    long_name = "bartholomew.featherstonehaugh@accounts.example.org"
    params = {"approvers": [long_name, "cy", "di"], "quorum": 2}
    trigger = on_step("pay", data_pattern=where("amount", ">", 10))
    story.http.post("/v1/rules", json=written("g", "require_approval", trigger, "ask", **params))
    story.answer(pay(story, "12,000", uow_id="r"), "approve", decided_by="cy")
    story.completed("pay", uow_id="r")
    story.http.delete("/v1/users/cy").raise_for_status()
    with visit("user", long_name) as approver:
        approver.page.set_viewport_size(PHONE)
        for path in ("/", "/console/approvals"):
            page = approver.open(path)
            for words in (
                "amount is no number, so the guard asks",
                "it may have run",
                "relayed by an admin No longer counts",
            ):
                expect(page.locator("article")).to_contain_text(words)
        assert page.locator(".tenant b").bounding_box()["height"] < 30
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_an_admin_says_as_whom_they_answer(story, visit):
    guard(story, quorum=2)
    pay(story)
    story.approval("refund", user_id="eli")
    with visit("admin") as admin:
        page = admin.open("/")
        expect(admin.button("Approve as eli")).to_be_visible()
        page.get_by_label("Inbox of").select_option("cy")
        admin.button("Show").click()
        admin.sees("1 question needs cy")
        expect(page.locator("article")).not_to_contain_text("remember", ignore_case=True)
        admin.button("Approve").click()
        expect(page.get_by_label("Answer as")).to_be_focused()
        page.get_by_label("Answer as").select_option("cy")
        admin.button("Approve").click()
        admin.sees("cy’s approval is counted. 1 more is needed.")  # noqa: RUF001
        expect(page.get_by_label("Answer as")).to_have_value("")
    assert recorded(story) == [("open", [("cy", "approve", None)]), ("open", [])]


def test_an_approver_gets_nothing_else_of_the_steps_user(acme, story):
    guard(story)
    secret = {"uow_id": "zebra-run", "agent_id": "zebra-agent", "actor_id": "zebra-actor"}
    step = {"id": "pay", "bound_by": "zebra"}
    asked = [story.started(step, data={"payee": "Initech", "zebra": 1}, **secret)]
    asked += [pay(story, uow_id="zebra-2"), story.approval("zebra"), story.empty("zebra.list")]
    story.answer(asked[1], "reject", decided_by="cy")
    watched = [{"kind": "question", "user_id": "ada", "id": one.id} for one in asked]

    def pages(user):
        client = signed_in(acme.url, acme.key("user", user))
        found = [
            client.get(f"/{end}") for end in ("", "console/approvals", "console/approvals.csv")
        ]
        found.append(client.post("/console/inbox/cards", json={"watched": watched}))
        found.append(client.get("/console/approvals", params={"q": "zebra-"}))
        return [page.raise_for_status().text for page in found]

    *for_bo, searched = pages("bo")
    assert all("Payments" in page and "zebra" not in page for page in for_bo)
    assert not re.search(r'href="[^"]*(ada|/console/rule\?)', "".join(for_bo))
    assert "Payments" not in searched
    assert all("zebra-run" in page for page in pages("ada"))
    assert not any("Payments" in page or "Initech" in page for page in pages("eli"))
    assert 'answer">1<' in for_bo[1]


def test_a_page_that_has_been_emptied_leads_to_what_still_waits(story):
    start = {"type": "step-started", "tenant": story.tenant, "user_id": "ada"}
    steps = [{"id": f"s{n}", "type": "human_approval"} for n in range(51)]
    events = [start | {"id": step["id"], "uow_id": step["id"], "step": step} for step in steps]
    story.http.post("/v1/events?wait=true", json=events)
    (last,) = re.findall(r'<form data-route="([^"]+)"', story.http.get("/?page=2").text)
    story.http.post(last, json={"choice": "approve"})
    assert "50 questions need" in story.http.post("/console/inbox/cards?page=2").text
    assert story.http.get("/?page=2", follow_redirects=True).text.count("<article") == 50


def test_promotions_that_wait_are_not_called_nothing(deployment):
    deployment.start_api(HABITUS_PROMOTION_NEEDS_APPROVAL="true")
    with deployment.as_new_tenant() as live:
        for actor in ("ines", "kofi", "mei", "omar", "tess"):
            assert "Nothing needs you" in live.http.get("/").text
            live.work(actor, "quote", "pay")
        page = live.http.get("/").text
    assert "1 promotion waits in buyer" in page and "Nothing needs you" not in page


def test_the_record_is_searched_and_exported(story, visit):
    guard(story)
    story.rule("again", "auto_retry", {"error_pattern": "429"}, "retry")
    story.answer(pay(story, uow_id="r"), "approve", decided_by="bo", comment="Fine")
    assert story.failed("pay", "429", uow_id="r").verdict == "retry"
    assert pay(story, uow_id="r").verdict == "approve"
    story.answer(pay(story, user_id="=1+1"), "reject", decided_by="cy", comment="Paid twice")
    small = written("small", "auto_approval", on_step("pay"), "auto_approve")
    story.http.post("/v1/rules", json=small | {"name": "Small refunds", "priority": 900})
    assert pay(story, user_id="eli").verdict == "approve"
    days = {event["time"][:10] for event in story.events}
    with visit("admin") as admin:
        page = admin.open("/console/approvals")
        records = page.locator(".record")
        expect(records).to_contain_text(["Small refunds, version 1", "Paid twice", "1 further"])
        for query, count in [
            ({"q": "TWICE"}, 1),
            ({"person": "cy"}, 2),
            ({"of": "ada", "rule": "g"}, 1),
            ({"outcome": "rejected"}, 1),
            ({"since": "2020-01-01", "through": max(days)}, 3),
            ({"through": "2020-01-01"}, 0),
        ]:
            admin.open("/console/approvals", **query)
            assert records.count() == count, query
        admin.open("/console/approvals", since="soon")
        expect(page.locator("body")).to_contain_text("not a day")
        admin.open("/console/approvals")
        admin.field("q").fill("1+1")
        admin.button("Filter").click()
        expect(records).to_have_count(1)
        admin.sees("Payments, version 1")
        with page.expect_download() as download:
            admin.link("Export CSV").click()
        text = download.value.path().read_text(encoding="utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["user_id"], row["outcome"], row["rejected_by"]) == ("'=1+1", "rejected", "cy")
