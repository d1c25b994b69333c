"""A server of the test's own, in this process, is shown many wrong keys."""

import asyncio
import hmac
import secrets
import time
from collections import Counter

import httpx
import pytest

from habitus.api.access.floods import PAUSE_SECONDS, Flooded, Lookups, WrongKeys
from habitus.api.app import create_app
from habitus.api.metrics import REGISTRY
from habitus.api.problems import problem_for
from habitus.client.http_transport import HttpTransport
from habitus.client.settings import ClientSettings
from habitus.schemas.errors import Unavailable
from habitus.schemas.settings import Settings
from habitus.service.access import keys

EACH = 40


def made_up():
    return f"hab_{keys.new_id()}_{secrets.token_hex(32)}"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def with_a_made_up_session(http, method, path):
    token = secrets.token_hex(32)
    csrf = hmac.new(token.encode(), b"csrf", "sha256").hexdigest()
    cookie = {"Cookie": f"habitus_session={token}"}
    return http.request(method, path, headers=cookie, data={"csrf": csrf})


WAYS_IN = {
    "http": lambda http: http.post("/v1/events", headers=bearer(made_up()), json={}),
    "no key's shape": lambda http: http.get("/v1/rules", headers=bearer("guess")),
    "mcp": lambda http: http.post("/mcp", headers=bearer(made_up()), json={}),
    "otlp": lambda http: http.post("/v1/traces", headers=bearer(made_up()), json={}),
    "sign-in": lambda http: http.post("/console/sign-in", data={"key": made_up()}),
    "session": lambda http: with_a_made_up_session(http, "GET", "/"),
    "sign-out": lambda http: with_a_made_up_session(http, "POST", "/console/sign-out"),
}


def counted(outcome):
    return REGISTRY.get_sample_value("habitus_wrong_keys_total", {"outcome": outcome})


async def test_a_flood_gets_429_and_few_queries_while_new_keys_work(tmp_path, monkeypatch):
    monkeypatch.setenv("HABITUS_WRONG_KEY_RATE", "1")
    monkeypatch.setattr(
        "habitus.api.access.keyring.WrongKeys", lambda r, _: WrongKeys(r, lambda: 0)
    )
    app = create_app(Settings(home=tmp_path, database=tmp_path / "habitus.db"))
    keyring, queries = app.state.keyring, Counter()
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http,
    ):
        database = app.state.backend.store.database
        query = type(database).query

        async def new_key():
            return (await keys.create_key(database, keys.new_id(), "default", "admin"))[1]

        async def counting(self, name, *values):
            queries[name] += 1
            return await query(self, name, *values)

        async def good_callers():
            first, second = await new_key(), await new_key()
            assert (await http.get("/v1/rules", headers=bearer(first))).status_code == 200
            signed_in = await http.post("/console/sign-in", data={"key": second})
            cookie = {"Cookie": signed_in.headers["set-cookie"].partition(";")[0]}
            assert (await http.get("/v1/rules", headers=cookie)).status_code == 200

        await keyring.verify(await new_key())
        before = counted("refused"), counted("throttled")
        assert {(await WAYS_IN["http"](http)).status_code for _ in range(10)} == {401}
        monkeypatch.setattr(type(database), "query", counting)
        began = time.monotonic()
        flood = [way(http) for way in WAYS_IN.values() for _ in range(EACH)]
        *answers, _ = await asyncio.gather(*flood, good_callers())
        await WAYS_IN["http"](http)
        rounds = (time.monotonic() - began) / PAUSE_SECONDS + 2

        assert {(one.status_code, one.headers["retry-after"]) for one in answers} == {(429, "1")}
        assert (counted("refused"), counted("throttled")) == (
            before[0] + 10,
            before[1] + len(flood) + 1,
        )
        assert max(queries["keys_among"], queries["keys_of_sessions"]) <= min(rounds, EACH)
        assert (queries["record"], queries["close_session"]) == (1, 0)  # the good sign-in's
        by_way = dict(zip(WAYS_IN, answers[::EACH], strict=True))
        assert by_way["otlp"].json()["code"] == 8 and "<form" in by_way["sign-in"].text
        assert 'habitus_session=""' in by_way["session"].headers["set-cookie"]
        assert len(keyring._held) == 3 and not keyring._keys._waiting


def test_the_allowance_comes_back():
    now = [0.0]
    wrong = WrongKeys(2, lambda: now[0])
    kinds = [type(wrong.refusal("no")).__name__ for _ in range(21)]
    assert kinds == ["Unauthenticated"] * 20 + ["Flooded"] and wrong.is_flood()
    now[0] = 1.5
    assert type(wrong.refusal("no")).__name__ == "Unauthenticated" and not wrong.is_flood()


async def test_a_failed_look_up_fails_its_own_callers_alone():
    async def query(names):
        if "first" in names:
            raise Unavailable("away")
        return dict.fromkeys(names, "found")

    lookups = Lookups(query, lambda: False)
    with pytest.raises(Unavailable, match="away"):
        await lookups.find("first")
    gone = asyncio.create_task(lookups.find("gone"))
    await asyncio.sleep(0)
    gone.cancel()
    assert await lookups.find("second") == "found"


async def test_the_client_tells_a_flood_from_its_tenants_limit(caplog):
    refusal = problem_for(Flooded("this key is revoked"))
    answer = httpx.Response(429, headers=dict(refusal.headers), content=refusal.body)
    transport = HttpTransport(ClientSettings(api_url="http://localhost"))
    transport._http = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: answer))
    with pytest.raises(Unavailable, match="429 this key is revoked"):
        await transport._request("GET", "/v1/rules")
    assert "does not accept this client" in caplog.text
