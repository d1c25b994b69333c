"""Every process through TLS and SASL, and one clear line for each way of getting them wrong."""

from dataclasses import replace

import orjson
import pytest

from habitus.client.subscriber import Subscriber
from habitus.local.ports import Ports
from habitus.schemas.errors import Misconfigured, Unavailable
from habitus.schemas.settings import Settings
from habitus.streams.admin import check_topics
from habitus.streams.clients import new_consumer, new_producer, start
from tests.support.deployment import Deployment
from tests.support.secure_kafka import KEY_PASSWORD, PASSWORD, USER, secure_kafka
from tests.support.story import Events


@pytest.fixture(scope="module")
def secured(services, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    with (
        secure_kafka(folder) as addresses,
        Deployment(replace(services, kafka=addresses["PLAINTEXT"]), folder, 1) as deployment,
    ):
        deployment.addresses = addresses
        yield deployment


def way_in(secured, way, **changes):
    """`at` is a listener, and a file is named within the broker's folder."""
    login = {"at": "SASL_SSL", "security_protocol": "SASL_SSL", "sasl_username": USER}
    chosen = {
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
        f"kafka_{name}": str(secured.folder / value) if name.endswith("file") else value
        for name, value in chosen.items()
        if value is not None
    }


def variables(secured, way, **changes):
    return {f"HABITUS_{k.upper()}": v for k, v in way_in(secured, way, **changes).items()}


async def test_an_event_goes_all_the_way(secured):
    working, serving, commanding = "scram", "certificate", "plain"
    by_hand = variables(secured, commanding)
    made = secured.command("migrate", **by_hand)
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
    lines = secured.command(*tail, **by_hand).stdout.splitlines()
    assert [orjson.loads(line)["verdict"] for line in lines] == ["ask", "proceed"]

    settings = Settings(topic_prefix=secured.settings.topic_prefix, **way_in(secured, working))
    async with Subscriber(working, tenant=live.tenant, settings=settings) as commands:
        assert (await anext(commands)).verdict == "ask"
    for process in (worker, server):
        process.terminate()
        process.wait(30)
        assert "secret" not in process.log.read_text()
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
