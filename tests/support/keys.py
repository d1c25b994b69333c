"""Callers with API keys."""

import re

import httpx

from habitus.service.access import keys


def make_key(deployment, tenant, scope, user_id=None, **more):
    async def create(session):
        database = session.backend.store.database
        return await keys.create_key(
            database, keys.new_id(), tenant, scope, user_id=user_id, **more
        )

    return deployment.connected(create)[1]


def caller(url, key=None, **headers):
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    # Building a TLS context takes longer than most of these clients live.
    return httpx.Client(base_url=url, headers=headers, timeout=60, verify=False)


def signed_in(url, key):
    """Calls as the console's script does: with the cookie, and the page's token."""
    browser = caller(url)
    assert browser.post("/console/sign-in", data={"key": key}).status_code == 303
    browser.headers["X-CSRF-Token"] = re.search(r'data-csrf="(\w+)"', browser.get("/").text)[1]
    return browser
