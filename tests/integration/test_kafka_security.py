"""Every process through TLS and SASL, and one clear line for each way of getting them wrong."""

import asyncio
import time
from dataclasses import replace

import orjson
import pytest
from aiokafka.protocol.metadata import MetadataRequest

from habitus.client.subscriber import Subscriber
from habitus.local.ports import Ports
from habitus.schemas.errors import Misconfigured, Unavailable
from habitus.schemas.settings import Settings
from habitus.streams.admin import check_topics
from habitus.streams.clients import new_consumer, new_producer, running, start
from tests.support.deployment import Deployment
from tests.support.secure_kafka import KEY_PASSWORD, PASSWORD, SESSION_SECONDS, USER, secure_kafka
from tests.support.story import Events
from tests.support.token_endpoint import CLIENT, CLIENT_SECRET, jwt, token_endpoint


@pytest.fixture(scope="module")
def secured(services, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    with (
        secure_kafka(folder) as addresses,
        Deployment(replace(services, kafka=addresses["PLAINTEXT"]), folder, 1) as deployment,
        token_endpoint(folder / "broker.both") as endpoint,
    ):
        deployment.addresses, deployment.endpoint = addresses, endpoint
        (folder / "expired.jwt").write_text(jwt(-10))
        yield deployment


def way_in(secured, way, **changes):
    """`at` is a listener, and a file is named within the broker's folder."""
    login = {"at": "SASL_SSL", "security_protocol": "SASL_SSL", "sasl_username": USER}
    bearer = {"at": "OAUTH", "security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}
    chosen = {
        "bearer": bearer,
        "oauth": {
            **bearer,
            "token_endpoint_url": secured.endpoint.url + changes.pop("path", "/token"),
            "client_id": CLIENT,
            "client_secret": CLIENT_SECRET,
            "cafile": "ca.pem",
        },
        "scram": {**login, "sasl_password": PASSWORD, "sasl_mechanism": "SCRAM-SHA-512"},
        "plain": {**login, "sasl_password": PASSWORD},
        "certificate": {
            "at": "SSL",
            "security_protocol": "SSL",
            "ssl_certfile": "client.pem",
            "ssl_keyfile": "client.key",
            "ssl_key_password": KEY_PASSWORD,
        },
    }[way]
    chosen = {"ssl_cafile": "ca.pem", **chosen, **changes}
    return {"kafka": secured.addresses[chosen.pop("at")]} | {
        _setting(name): str(secured.folder / value) if name.endswith("file") else value
        for name, value in chosen.items()
        if value is not None
    }


def _setting(name):
    return (
        f"kafka_{name}"
        if name.startswith(("security", "sasl", "ssl"))
        else f"kafka_sasl_oauthbearer_{name}"
    )


def variables(secured, way, **changes):
    return {f"HABITUS_{k.upper()}": v for k, v in way_in(secured, way, **changes).items()}


async def test_an_event_goes_all_the_way(secured):
    working, serving, commanding = "oauth", "certificate", "plain"
    by_hand = variables(secured, commanding)
    made = secured.command("migrate", **variables(secured, "scram"))
    assert made.stdout == "Nothing to do.\n"
    worker = secured.start_worker(wait=False, **variables(secured, working))
    server = secured.start_api(**variables(secured, serving))
    with secured.as_new_tenant() as live:
        assert live.empty().verdict == "ask"
        assert "\nhabitus_workers 1.0\n" in live.http.get("/metrics").text
        live.command(
            "publish",
            "-",
            "--wait",
            input=[Events(live.tenant).started("a", id="p").event],
            **by_hand,
        )
    tail = "tail", "rule-commands", "--from-beginning", "--no-follow", "--tenant", live.tenant
    lines = secured.command(*tail, **variables(secured, "oauth")).stdout.splitlines()
    assert [orjson.loads(line)["verdict"] for line in lines] == ["ask", "proceed"]

    for way in ("scram", "oauth"):
        settings = Settings(topic_prefix=secured.settings.topic_prefix, **way_in(secured, way))
        async with Subscriber(way, tenant=live.tenant, settings=settings) as commands:
            assert (await anext(commands)).verdict == "ask"
    for process in (worker, server):
        process.terminate()
        process.wait(30)
        assert not any(s in process.log.read_text() for s in ("secret", *secured.endpoint.issued))
    assert worker.returncode == 0


@pytest.mark.parametrize(
    ("way", "changes", "said"),
    [
        ("scram", {"sasl_password": "wrong-secret"}, "SASL_PASSWORD: .* refuses them"),
        ("plain", {"sasl_password": "wrong-secret"}, "SASL_PASSWORD: .* refuses them"),
        ("scram", {"sasl_username": "nobody"}, "SASL_USERNAME.* refuses them"),
        ("scram", {"sasl_password": None}, "SASL_PASSWORD: SASL_SSL needs it"),
        ("scram", {"sasl_mechanism": "SCRAM-SHA-256"}, "MECHANISM: .* not offer SCRAM-SHA-256"),
        ("scram", {"ssl_cafile": "stranger.pem"}, "CAFILE: cannot trust"),
        ("scram", {"ssl_cafile": None}, "CAFILE: cannot trust"),
        ("scram", {"ssl_cafile": "missing.pem"}, "CAFILE: No such file"),
        ("scram", {"ssl_cafile": "ca.key"}, "CAFILE: holds no PEM certificate"),
        ("scram", {"security_protocol": "SSL"}, "PROTOCOL: .* wants SASL"),
        ("scram", {"security_protocol": "PLAINTEXT"}, "PROTOCOL: .* speaks TLS"),
        ("scram", {"at": "PLAINTEXT"}, "PROTOCOL: .* does not speak TLS"),
        (
            "certificate",
            {"security_protocol": "SASL_SSL", "sasl_username": USER, "sasl_password": PASSWORD},
            "PROTOCOL: .* takes no SASL",
        ),
        ("certificate", {"ssl_certfile": None, "ssl_keyfile": None}, "CERTFILE: .* wants a cert"),
        (
            "certificate",
            {"ssl_certfile": "stranger.pem", "ssl_keyfile": "stranger.key"},
            "CERTFILE: .* wants a cert",
        ),
        ("certificate", {"ssl_certfile": None}, "CERTFILE: a key needs its certificate"),
        ("certificate", {"ssl_key_password": None}, "KEY_PASSWORD"),
        ("oauth", {"client_secret": "wrong-secret"}, "CLIENT_SECRET: .* 401 invalid_client$"),
        ("oauth", {"client_secret": None}, "CLIENT_SECRET: .*_URL needs it"),
        ("oauth", {"scope": "unknown"}, "SCOPE: .* 400 invalid_scope"),
        ("oauth", {"scope": "other"}, r"_URL: .* refuses its token \(insufficient_scope\)"),
        ("oauth", {"path": "/wrong"}, "_URL: it answers 404"),
        ("oauth", {"cafile": None}, "OAUTHBEARER_CAFILE: cannot trust"),
        ("oauth", {"at": "SASL_SSL"}, "MECHANISM: .* not offer OAUTHBEARER"),
        ("oauth", {"extensions": "cluster"}, "EXTENSIONS: is name=value"),
        ("oauth", {"token_file": "expired.jwt"}, "needs one of these"),
        ("bearer", {}, "needs one of these"),
        ("bearer", {"token_file": "expired.jwt"}, r"FILE: .* refuses its token \(invalid_token"),
        ("bearer", {"token_file": "missing"}, "TOKEN_FILE: No such file"),
        ("bearer", {"token_file": "ca.key"}, "TOKEN_FILE: .* not a bearer token"),
        ("bearer", {"token_provider": "no_such:token"}, "PROVIDER: cannot import .*no_such"),
        ("bearer", {"token_provider": "time:time"}, "PROVIDER: must return a token"),
    ],
)
async def test_a_wrong_setting_is_named_by_every_kind_of_client(secured, way, changes, said):
    settings = Settings(**way_in(secured, way, **changes))
    for connect in (
        lambda: start(new_producer(settings)),
        lambda: start(new_consumer(settings)),
        lambda: check_topics(settings),
        lambda: Subscriber("g", settings=settings).__aenter__(),
    ):
        with pytest.raises(Misconfigured, match=said) as refused:
            await connect()
        assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("way", "changes"),
    [
        ("oauth", {"path": "/undecoding", "extensions": "logicalCluster=lkc-1, pool=a"}),
        ("bearer", {"token_file": "saved.jwt"}),
        ("bearer", {"token_provider": "tests.support.token_endpoint:as_msk_signs"}),
        ("bearer", {"token_provider": "tests.support.token_endpoint.in_a_coroutine"}),
    ],
)
async def test_each_source_of_tokens_lets_a_client_in(secured, way, changes):
    (secured.folder / "saved.jwt").write_text(f"\ufeff{jwt()}\r\n")
    prefix = secured.settings.topic_prefix
    settings = Settings(topic_prefix=prefix, **way_in(secured, way, **changes))
    assert (await check_topics(settings)).partitions == 1


async def test_no_request_fails_while_sessions_and_tokens_end(secured):
    """One after another on one connection, which nothing sends again."""

    async def ask_on(settings, meanwhile=lambda: None):
        async with running(new_consumer(settings)) as consumer:
            used, until = set(), time.monotonic() + 3 * SESSION_SECONDS
            while time.monotonic() < until:
                await consumer._client.send(1, MetadataRequest([]))
                used.add(consumer._client._conns[1, 0])
                meanwhile()
                await asyncio.sleep(0.02)
            return used

    def rewrite():
        (secured.folder / "next.jwt").write_text(jwt(4))
        (secured.folder / "next.jwt").rename(secured.folder / "renewed.jwt")

    rewrite()
    with token_endpoint() as endpoint:
        endpoint.seconds = 4
        all_used = await asyncio.gather(
            ask_on(
                Settings(**way_in(secured, "oauth", token_endpoint_url=f"{endpoint.url}/token"))
            ),
            ask_on(Settings(**way_in(secured, "bearer", token_file="renewed.jwt")), rewrite),
            ask_on(Settings(**way_in(secured, "plain", at="OAUTH"))),
        )
    assert all(len(used) > 1 for used in all_used)
    assert 2 <= len(endpoint.issued) <= 4


async def test_a_source_of_tokens_that_is_away_is_named_and_waited_for(secured):
    failing = way_in(secured, "bearer", token_provider="tests.support.token_endpoint:failing")
    with token_endpoint() as endpoint:
        endpoint.is_down = True
        down = way_in(secured, "oauth", token_endpoint_url=f"{endpoint.url}/token")
        for chosen, said in [(failing, "PROVIDER: it raised RuntimeError$"), (down, "answers 503")]:
            with pytest.raises(Unavailable, match=said) as raised:
                await check_topics(Settings(**chosen))
            assert not isinstance(raised.value, Misconfigured)
        endpoint.is_down = False
        await asyncio.sleep(1)
        assert await check_topics(Settings(topic_prefix=secured.settings.topic_prefix, **down))


async def test_a_broker_that_is_away_is_not_blamed_on_the_settings(secured):
    away = way_in(secured, "scram") | {"kafka": f"127.0.0.1:{Ports().choose()}"}
    with pytest.raises(Unavailable) as raised:
        await check_topics(Settings(**away))
    assert not isinstance(raised.value, Misconfigured)


@pytest.mark.parametrize("command", ["migrate", "worker", "serve"])
def test_a_process_stops_at_a_wrong_password_and_does_not_wait(secured, command):
    wrong = variables(secured, "scram", sasl_password="wrong-secret")
    *logged, last = secured.command(command, status=2, **wrong).stderr.splitlines()
    assert last.startswith("habitus: HABITUS_KAFKA_SASL_USERNAME, HABITUS_KAFKA_SASL_PASSWORD: ")
    assert all(orjson.loads(line)["logger"].startswith("aiokafka") for line in logged)
