"""Chromium, and a visitor of the console who notices what no page may do."""

from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright

from tests.support.find_chromium import find_chromium

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
_PATIENCE_MS = 30_000
_MOST_TABS = 200


@contextmanager
def chromium():
    path = find_chromium()
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


class Visitor:
    """Leaving it fails the test if a script threw, opened a dialog or broke the content policy,
    if the server answered 5xx, or if a request was meant for any other server."""

    def __init__(self, browser, url, tenant, **options):
        self.url, self.tenant, self.faults = url, tenant, []
        self.page = browser.new_context(**options).new_page()
        self.page.set_default_timeout(_PATIENCE_MS)
        self.page.on("pageerror", self.faults.append)
        self.page.on("dialog", lambda dialog: (self.faults.append(dialog), dialog.dismiss()))
        self.page.on("console", self._check_message)
        self.page.on("request", self._check_request)
        self.page.on("response", lambda r: r.status >= 500 and self.faults.append(r))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.page.context.close()
        assert not self.faults

    def open(self, path, **params):
        self.page.goto(f"{self.url}{path}?{urlencode({'tenant': self.tenant, **params})}")
        return self.page

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, name):
        return self.page.locator(f"[name='{name}']:enabled:visible")

    def confirm(self, name):
        self.page.get_by_role("dialog").get_by_role("button", name=name).click()

    def is_told(self, words):
        expect(self.page.locator("#toast")).to_contain_text(words)

    def sees(self, words):
        expect(self.page.locator("main")).to_contain_text(words, use_inner_text=True)

    def tab_to(self, target):
        """Presses Tab until it has the focus, which must then show."""
        for _ in range(_MOST_TABS):
            if target.evaluate("one => one === document.activeElement"):
                expect(target).to_have_css("outline-style", "solid")
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def _check_message(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def _check_request(self, request):
        if not request.url.startswith(f"{self.url}/"):
            self.faults.append(request.url)
