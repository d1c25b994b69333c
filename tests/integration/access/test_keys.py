"""Keys from the first to the last, and the client with each kind."""

import asyncio
import json
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from habitus.api.access.binding import check_bind, may_open
from habitus.api.access.keyring import Keyring
from habitus.client import Habitus
from habitus.schemas.access import AccessSettings, Unauthenticated
from habitus.schemas.errors import HabitusError
from habitus.service.access import keys
from habitus.storage.postgres.connection import Database
from tests.support.deployment import _execute, eventually, run
from tests.support.keys import caller, make_key


def decide(client):
    step = {"type": "step-started", "user_id": "ada", "uow_id": "run", "step": {"id": "pay"}}
    return client.post("/v1/decide", json=step | {"id": uuid.uuid4().hex})


def becomes(client, status):
    eventually(lambda: decide(client).status_code == status, 20)


def let_postgres_answer(deployment, answers):
    """For this deployment's database alone."""
    url, name = deployment.services.postgres_url, deployment.name
    run(_execute(url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS {answers}"))
    if not answers:
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
        run(_execute(url, ending, name))


def test_the_first_key_closes_the_server_and_neither_an_outage_nor_the_last_opens_it(
    deployment, command
):
    url = deployment.start_api(HABITUS_KEY_GRACE_SECONDS="5").url
    nobody = caller(url)
    assert decide(nobody).status_code == 200
    wide = deployment.settings.model_copy(update={"host": "0.0.0.0"})
    with pytest.raises(HabitusError, match="there is no key"):
        check_bind(wide)
    made = command(deployment, "keys", "create", "--scope=engine", "--tenant=acme", "--expires=90d")
    secret = made.out.strip()
    engine, unmet = caller(url, secret), make_key(deployment, "acme", "engine")
    assert decide(engine).json()["tenant"] == "acme"
    check_bind(wide)
    assert not may_open(wide, AccessSettings())
    assert not may_open(deployment.settings, AccessSettings(require_keys=True))
    assert decide(nobody).headers["www-authenticate"].startswith("Bearer")
    assert decide(caller(url, secret, Host="habitus.example")).status_code == 200
    stored = str(deployment.sql("SELECT k::text FROM api_keys k UNION SELECT a::text FROM audit a"))
    assert keys.id_in(secret) in stored and secret[-64:] not in stored

    scraper = caller(url, make_key(deployment, "acme", "metrics"))
    assert scraper.get("/metrics").is_success

    let_postgres_answer(deployment, False)
    assert [decide(one).status_code for one in (engine, nobody)] == [200, 401]
    assert "keys cannot be checked" in decide(caller(url, unmet)).json()["detail"]
    becomes(engine, 503)
    assert scraper.get("/metrics").is_success
    newcomer = caller(deployment.start_api().url)
    assert decide(newcomer).status_code == 503
    let_postgres_answer(deployment, True)
    becomes(engine, 200)

    command(deployment, "keys", "revoke", keys.id_in(secret))
    becomes(engine, 401)
    assert decide(engine).json()["detail"] == "this key is revoked"
    assert "still active" in command(deployment, "keys", "purge", status=2).err
    listed = json.loads(command(deployment, "keys", "list", "--json").out)
    assert [(key["status"], bool(key["expires_at"])) for key in listed] == [
        ("revoked", True),
        *[("active", False)] * 2,
    ]
    deployment.sql("UPDATE api_keys SET revoked_at = now()")
    assert deployment.connected(lambda s: keys.standing(s.backend.store.database))[0]
    assert [decide(one).status_code for one in (nobody, newcomer)] == [401, 401]
    changes = deployment.sql("SELECT action, outcome, left(actor, 3) FROM audit ORDER BY id")
    assert changes == [
        ("key-created", "applied", "os:"),
        ("key-revoked", "applied", "os:"),
        ("keys-purged", "refused", "os:"),
    ]


def test_an_expired_key_is_told_so(acme):
    late = acme.caller("admin", expires_at=datetime.now(UTC) - timedelta(seconds=1))
    assert decide(late).json()["detail"] == "this key is expired"


@pytest.mark.parametrize("scope", [("engine",), ("user", "ada")], ids=str)
def test_the_client_works_with_an_engines_key_and_with_a_users(acme, scope):
    options = {"api_url": acme.url, "api_key": acme.key(*scope), "deadline_seconds": 30}
    with Habitus("ada", send="needed", ask=lambda question: "approve", **options) as habitus:
        habitus.publish({"type": "shadow-mode-set", "enabled": True})
        with habitus.run(role_id="buyer"):
            assert habitus.step("bank", "pay", approval=True)(lambda: "paid")() == "paid"
        assert habitus.flush(30) and habitus.health() == (False, 0, 0, 1)
    verdicts = [one["verdict"] for one in acme.admin.get("/v1/commands").json()["items"]]
    assert verdicts[-2:] == ["approve", "ask"]
    assert acme.trail("action", "scope", "outcome") == [
        ("POST /v1/events", scope[0], "denied"),
        ("decision-made", scope[0], "accepted"),
    ]


async def test_a_connection_that_falls_silent_is_given_up_for_a_new_one(acme, monkeypatch):
    """As after a failover, when nothing tells the server that the old Postgres is gone."""
    monkeypatch.setattr("habitus.api.access.keyring._PATIENCE_SECONDS", 1)
    url, secret, pumps, ends = (
        urlsplit(acme.deployment.settings.postgres_url),
        acme.key("engine"),
        [],
        [],
    )

    async def pump(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(url.hostname, url.port)
        ends.extend([writer, far_writer])
        pumps.extend(map(asyncio.create_task, [pump(reader, far_writer), pump(far_reader, writer)]))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    own = f"{url.netloc.rpartition('@')[0]}@127.0.0.1:{server.sockets[0].getsockname()[1]}"
    database = Database(url._replace(netloc=own.removeprefix("@")).geturl())
    keyring = Keyring(database, AccessSettings(), may_open=False)
    await keyring.verify(secret)
    for task in pumps:
        task.cancel()
    acme.deployment.sql("UPDATE api_keys SET revoked_at = now() WHERE id = $1", keys.id_in(secret))
    async with asyncio.timeout(30):
        await keyring.refresh()
        assert (await keyring.verify(secret)).tenant == acme.name
        await keyring.refresh()
    with pytest.raises(Unauthenticated, match="revoked"):
        await keyring.verify(secret)
    await database.close()
    for end in (*ends, server):
        end.close()
